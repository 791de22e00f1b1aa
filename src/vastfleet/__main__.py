from vastfleet.cli.main import main

main()
