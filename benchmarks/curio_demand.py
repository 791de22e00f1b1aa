"""How long one reading of Curio's database takes: python -m benchmarks.curio_demand"""

import asyncio
import statistics
import time

from tests.demand.fake_curio import FakeCurioDatabase
from tests.support.postgres import run_postgres

READ_COUNT = 5


async def measure_read(label: str, cluster: FakeCurioDatabase) -> None:
    source = cluster.create_source()
    wall_times, cpu_before = [], time.process_time()
    for _ in range(READ_COUNT):
        started_at = time.perf_counter()
        reading = await source.read_demand()
        wall_times.append(time.perf_counter() - started_at)
    cpu = (time.process_time() - cpu_before) / READ_COUNT
    print(
        f"{label}: median {statistics.median(wall_times):.3f} s, slowest {max(wall_times):.3f} s, "
        f"client CPU {cpu:.3f} s, {len(reading.backlog or ())} batches"
    )


def main() -> None:
    with run_postgres() as server, server.create_database() as url, FakeCurioDatabase(url) as cluster:
        cluster.add_bulk_history(1_000_000)
        for sectors in (1_000, 100_000):
            cluster.execute_sql("TRUNCATE sectors_sdr_pipeline, sectors_sdr_initial_pieces")
            cluster.add_bulk_sectors(sectors)
            asyncio.run(measure_read(f"1,000,000 history rows, {sectors:,} sectors", cluster))


if __name__ == "__main__":
    main()
