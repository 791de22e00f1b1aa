"""The rehearsal's market."""

from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.sim.world import Row, generate_market

SEED = 1
# A generated market has only a few countries and GPU models. A filter for one of these others must not fail for that.
_COUNTRIES = """AE AR AT AU BE BG BR CA CH CL CN CZ DE DK EE ES FI FR GB GR HK HR HU ID IE IL IN IS IT JP KR LT LU LV MD
    MX MY NL NO NZ PL PT RO RS SA SE SG SI SK TH TR TW UA US VN ZA"""
_GPU_NAMES = """RTX_3090_Ti RTX_4060_Ti RTX_4070S_Ti RTX_4080 RTX_4080S RTX_4090D RTX_5060_Ti RTX_5070_Ti RTX_5080
    RTX_A4500 RTX_A6000 RTX_4000Ada RTX_5000Ada RTX_6000Ada RTX_PRO_6000_WS A10 A40 L4 L40
    A100_PCIE H100_PCIE H100_NVL H200 B200"""


def build_market(workload: WorkloadSettings) -> list[Row]:
    rows = generate_market(SEED)
    if country := next((code for code in workload.countries if code in _COUNTRIES.split()), None):
        rows = [{**row, "geolocation": f", {country}"} for row in rows]
    if name := next((name for name in workload.gpu_names if name.replace(" ", "_") in _GPU_NAMES.split()), None):
        rows = [{**row, "gpu_name": name} if row["gpu_name"] == "RTX 4090" else row for row in rows]
    return rows
