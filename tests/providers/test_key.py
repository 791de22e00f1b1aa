from vastfleet.providers.vast.key import find_api_key


def test_key_sources_are_tried_in_priority_order(tmp_path, monkeypatch):
    def write_key(name, key):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{key}\n")

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("VAST_API_KEY", " ")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    assert find_api_key() is None
    write_key(".vast_api_key", "legacy")
    assert find_api_key() == "legacy"
    write_key(".config/vastai/vast_api_key", "config")
    assert find_api_key() == "config"
    write_key("xdg/vastai/vast_api_key", "xdg")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    assert find_api_key() == "xdg"
    monkeypatch.setenv("VAST_API_KEY", "env")
    assert find_api_key() == "env"
