"""Each board's files. tests/board/test_boards.py holds what they must read as."""

from support.boards import parts as p

MHZ = 1_000_000
_ACTIVITY_KHZ = "/sys/kernel/actmon_avg_activity/mc_all"
_OLD_CAP, _CAP = "/sys/kernel/nvpmodel_emc_cap/emc_iso_cap", "/sys/kernel/nvpmodel_clk_cap/emc"
_ORIN_GPU = "/sys/devices/platform/bus@0/17000000.gpu"

_OLD_COOLERS = {"cpu-balanced": 0, "gpu-balanced": 0, "pwm-fan": 2}
_OLD_TRIPS = [("critical", 102_000, None), ("passive", 97_000, 0)]
_COOLERS = {"cpufreq-cpu0": 0, "devfreq-17000000.gpu": 0, "hot-surface-alert": 1, "pwm-fan": 2}
_TRIPS = [("passive", 70_000, 2), ("passive", 99_000, 0), ("critical", 104_500, None)]
_ORIN_ZONES = {
    "cpu-thermal": 51_500,
    "gpu-thermal": 52_250,
    **dict.fromkeys(("cv0-thermal", "cv1-thermal", "cv2-thermal"), ""),
    **dict.fromkeys(("soc0-thermal", "soc1-thermal", "soc2-thermal"), 49_000),
    "tj-thermal": 52_250,
}

_NANO = {
    **p.identity(
        "NVIDIA Jetson Nano Developer Kit",
        ["p3449-0000-b00+p3448-0000-b00", "jetson-nano", "tegra210"],
        "32.7.6",
    ),
    **p.power_modes(["MAXN", "5W"], 0),
    **p.gpu("/sys/devices/57000000.gpu", 620, 768 * MHZ, 921_600_000, [76_800_000, 768 * MHZ, 921_600_000]),
    **p.cpus(4, 1_224_000, 102_000, 1_479_000, 1_479_000),
    **p.ram(4_051_048),
    **p.nvmap(),
    f"{p.DEBUG}/clk/override.emc/clk_rate": 1600 * MHZ,
    f"{p.DEBUG}/clk/override.emc/clk_state": 0,
    f"{p.DEBUG}/tegra_bwmgr/emc_min_rate": 204 * MHZ,
    f"{p.DEBUG}/tegra_bwmgr/emc_max_rate": 1600 * MHZ,
    _OLD_CAP: 0,
    _ACTIVITY_KHZ: 400_000,
    **p.thermal(
        {
            "AO-therm": 45_000,
            "CPU-therm": 38_500,
            "GPU-therm": 37_000,
            "PMIC-Die": 100_000,
            "thermal-fan-est": 37_750,
        },
        _OLD_COOLERS,
        _OLD_TRIPS,
    ),
    **p.ina3221x(
        0, "6-0040", [("POM_5V_IN", 5000, 1200), ("POM_5V_GPU", 5000, 500), ("POM_5V_CPU", 5000, 200)]
    ),
    **p.old_fan(102, 2100),
    **p.engines({"ape": 25_500_000}, ["nvenc", "nvdec"]),
}

_TX2 = {
    **p.identity("quill", ["p2597-0000+p3310-1000", "tegra186"], "32.7.6"),
    **p.power_modes(["MAXN", "MAXQ", "MAXP_CORE_ALL", "MAXP_CORE_ARM"], 3),
    **p.gpu(
        "/sys/devices/17000000.gp10b", 450, 1122 * MHZ, 1122 * MHZ, [114_750_000, 1122 * MHZ, 1_300_500_000]
    ),
    **p.cpus(6, 2_035_200, 345_600, 2_035_200, 2_035_200, offline=(1, 2)),
    **p.ram(8_038_788),
    **p.nvmap(),
    **p.bpmp_emc(1600 * MHZ, 1866 * MHZ),
    _OLD_CAP: 1600 * MHZ,
    _ACTIVITY_KHZ: 160_000,
    **p.thermal(
        {"BCPU-therm": 41_000, "GPU-therm": 39_500, "Tboard_tegra": 36_000, "PMIC-Die": 100_000},
        _OLD_COOLERS,
        _OLD_TRIPS,
    ),
    **p.ina3221x(
        0, "0-0040", [("VDD_SYS_GPU", 19_000, 100), ("VDD_SYS_SOC", 19_000, 50), ("VDD_4V0_WIFI", 19_000, 0)]
    ),
    **p.ina3221x(
        1, "0-0041", [("VDD_IN", 19_000, 400), ("VDD_SYS_CPU", 19_000, 60), ("VDD_SYS_DDR", 4800, 250)]
    ),
    **p.old_fan(0, 0),
    **p.engines({"ape": 150 * MHZ}, ["nvenc", "nvdec"]),
}

_XAVIER_NX = {
    **p.identity("NVIDIA Jetson Xavier NX Developer Kit", ["p3509-0000+p3668-0000", "tegra194"], "35.6.0"),
    **p.power_modes(
        ["MODE_15W_2CORE", "MODE_15W_4CORE", "MODE_15W_6CORE", "MODE_10W_2CORE", "MODE_10W_4CORE"], 4
    ),
    **p.gpu(
        "/sys/devices/17000000.gv11b",
        999,
        803_250_000,
        803_250_000,
        [114_750_000, 803_250_000, 1_109_250_000],
    ),
    **p.cpus(6, 1_190_400, 1_190_400, 1_190_400, 1_907_200, offline=(4, 5), cluster=2),
    **p.ram(7_000_000),
    **p.nvmap(),
    **p.bpmp_emc(1600 * MHZ, 1866 * MHZ),
    _OLD_CAP: 1600 * MHZ,
    _ACTIVITY_KHZ: 800_000,
    **p.thermal(
        {"CPU-therm": 60_000, "GPU-therm": 61_500, "AUX-therm": 58_000, "PMIC-Die": 50_000},
        _OLD_COOLERS,
        _OLD_TRIPS,
    ),
    **p.ina3221(
        4, "7-0040", [("VDD_IN", 5000, 2000), ("VDD_CPU_GPU_CV", 5000, 1000), ("VDD_SOC", 5000, 400)]
    ),
    **p.fan(153, 3300),
    **p.engines({"ape": 150 * MHZ}, ["nvenc", "nvdec", "dla0_core"]),
}

_AGX_XAVIER = {
    **p.identity("Jetson-AGX", ["galen", "jetson-xavier", "p2822-0000+p2888-0001", "tegra194"], "32.7.6"),
    **p.power_modes(["MAXN", "MODE_10W", "MODE_15W"], 0),
    **p.gpu(
        "/sys/devices/17000000.gv11b", 300, 675_750_000, 1377 * MHZ, [114_750_000, 675_750_000, 1377 * MHZ]
    ),
    **p.cpus(8, 2_265_600, 1_190_400, 2_265_600, 2_265_600, cluster=2),
    **p.ram(32_690_000),
    **p.nvmap(),
    **p.bpmp_emc(2133 * MHZ, 2133 * MHZ),
    _OLD_CAP: 0,
    _ACTIVITY_KHZ: 426_600,
    **p.thermal(
        {"CPU-therm": 44_000, "GPU-therm": 43_000, "Tdiode_tegra": 45_250, "PMIC-Die": 100_000},
        _OLD_COOLERS,
        _OLD_TRIPS,
    ),
    **p.ina3221x(0, "1-0040", [("GPU", 19_000, 200), ("CPU", 19_000, 100), ("SOC", 19_000, 150)]),
    **p.ina3221x(1, "1-0041", [("CV", 19_000, 0), ("VDDRQ", 19_000, 50), ("SYS5V", 5000, 600)]),
    **p.old_fan(51, 1200),
    **p.engines({"ape": 150 * MHZ}, ["nvenc", "nvdec", "dla0_core", "pva0_vps0"]),
}

_ORIN_NANO = {
    **p.identity(
        "NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super",
        ["p3768-0000+p3767-0005-super", "p3767-0005", "tegra234"],
        "36.4.3",
    ),
    **p.power_modes(["15W", "25W", "MAXN_SUPER"], 1),
    **p.gpu(_ORIN_GPU, 750, 612 * MHZ, 918 * MHZ, [mhz * MHZ for mhz in range(306, 1021, 102)]),
    **p.cpus(6, 960_000, 729_600, 1_344_000, 1_728_000),
    **p.ram(7_802_816),
    **p.nvmap(),
    **p.bpmp_emc(2133 * MHZ, 3199 * MHZ),
    _CAP: 3199 * MHZ,
    f"{p.BPMP}/actmon/mc_all_avg_activity": 17_064_000,
    **p.thermal(_ORIN_ZONES, _COOLERS, _TRIPS),
    **p.ina3221(
        1, "1-0040", [("VDD_IN", 5000, 2400), ("VDD_CPU_GPU_CV", 5000, 1000), ("VDD_SOC", 5000, 600)]
    ),
    **p.fan(102, 2400),
    **p.overcurrent(0, 0, 0),
    **p.engines({"ape": 200 * MHZ}, ["nvdec", "nvjpg", "vic", "ofa"]),
}

_ORIN_NX = {
    **p.identity(
        "NVIDIA Jetson Orin NX Engineering Reference Developer Kit",
        ["p3768-0000+p3767-0000", "p3767-0000", "tegra234"],
        "39.2.1",
    ),
    **p.power_modes(["MAXN", "10W", "15W", "25W"], 0),
    **p.gpu(_ORIN_GPU, 904, 918 * MHZ, 918 * MHZ, [306 * MHZ, 918 * MHZ]),
    f"{_ORIN_GPU}/devfreq/17000000.gpu/min_freq": 918 * MHZ,
    **p.cpus(8, 1_984_000, 1_984_000, 1_984_000, 1_984_000),
    **p.ram(16_030_000),
    **p.nvmap(),
    **p.bpmp_emc(3199 * MHZ, 3199 * MHZ),
    f"{p.BPMP}/actmon/mc_all_avg_activity": 31_990_000,
    **p.thermal(_ORIN_ZONES, _COOLERS, _TRIPS),
    **p.ina3221(
        2, "1-0040", [("VDD_IN", 5000, 4000), ("VDD_CPU_GPU_CV", 5000, 1800), ("VDD_SOC", 5000, 1000)]
    ),
    **p.fan(204, 4800),
    **p.overcurrent(0, 0, 17),
    **p.engines({"ape": 200 * MHZ}, ["nvenc", "nvdec", "dla0_core"]),
}

_AGX_ORIN_COMMON = {
    **p.power_modes(["MAXN", "MODE_15W", "MODE_30W", "MODE_50W"], 0),
    **p.cpus(12, 1_497_600, 729_600, 2_201_600, 2_201_600),
    **p.ram(64_349_236),
    **p.nvmap(),
    **p.bpmp_emc(3199 * MHZ, 3199 * MHZ),
    **p.ina3221(
        1, "1-0040", [("VDD_GPU_SOC", 20_000, 800), ("VDD_CPU_CV", 20_000, 160), ("VIN_SYS_5V0", 5000, 1200)]
    ),
    **p.ina3221(2, "1-0041", [("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5000, 200), ("NC", 0, 0)]),
    **p.fan(102, 1800),
    **p.engines(
        {"ape": 200 * MHZ, "nvenc": 793_600_000},
        ["nvdec", "nvjpg", "nvjpg1", "vic", "ofa", "se", "dla0_core", "dla1_core", "pva0_vps"],
    ),
}
_AGX_ORIN_STEPS = [306 * MHZ, 816 * MHZ, 1_300_500_000]

_AGX_ORIN = {
    **_AGX_ORIN_COMMON,
    **p.identity(
        "NVIDIA Jetson AGX Orin Developer Kit", ["p3737-0000+p3701-0005", "p3701-0005", "tegra234"], "36.4.3"
    ),
    **p.gpu(_ORIN_GPU, 500, 816 * MHZ, 1_300_500_000, _AGX_ORIN_STEPS),
    _CAP: 3199 * MHZ,
    f"{p.DEBUG}/cactmon/mc_all": 959_700,
    f"{p.DEBUG}/tegra-host1x/actmon/nvenc/module0/usage": 790,
    **p.thermal({**_ORIN_ZONES, "tboard-thermal": 40_000, "tdiode-thermal": 42_000}, _COOLERS, _TRIPS),
    **p.overcurrent(0, 2, 0),
}

_AGX_ORIN_JETPACK_5 = {
    **_AGX_ORIN_COMMON,
    **p.identity("Jetson AGX Orin", ["p3737-0000+p3701-0000", "tegra234", "tegra23x"], "35.4.1"),
    **p.gpu("/sys/devices/17000000.ga10b", 0, 306 * MHZ, 1_300_500_000, _AGX_ORIN_STEPS),
    "/sys/devices/17000000.ga10b/railgate_enable": 1,
    "/sys/devices/17000000.ga10b/is_railgated": "yes",
    _OLD_CAP: 0,
    _ACTIVITY_KHZ: 31_990,
    **p.thermal(
        {"CPU-therm": 46_000, "GPU-therm": -256_000, "CV0-therm": -256_000, "tj-therm": 46_000},
        _COOLERS,
        _TRIPS,
    ),
}

_THOR = {
    **p.identity(
        "NVIDIA Jetson AGX Thor Developer Kit", ["p4071-0000+p3834-0008", "p3834-0008", "tegra264"], "38.2.0"
    ),
    **p.power_modes(["MAXN", "120W"], 1),
    **p.devfreq(
        "/sys/devices/pci0000:00/0000:01:00.0", "gpu-gpc-0", 945 * MHZ, 1386 * MHZ, [315 * MHZ, 1575 * MHZ]
    ),
    **p.devfreq(
        "/sys/devices/pci0000:00/0000:01:00.0", "gpu-nvd-0", 315 * MHZ, 1692 * MHZ, [315 * MHZ, 1692 * MHZ]
    ),
    **p.devfreq("/sys/devices/platform/bwmgr", "bwmgr", 2750 * MHZ, 4266 * MHZ, [665_600_000, 4266 * MHZ]),
    **p.cpus(14, 972_000, 972_000, 2_601_000, 2_601_000, cluster=2),
    **p.ram(128_790_000),
    **p.nvmap(cuda_kib=0),
    f"{p.BPMP}/actmon/mc_all_avg_activity": 33_000_000,
    f"{p.DEBUG}/tegra-host1x/actmon/vic/module0/usage": 120,
    **p.thermal(
        {"tj-thermal": 63_000, "gpu-thermal": 62_906, "cpu-thermal": 58_000, "soc012-thermal": 57_000},
        _COOLERS,
        _TRIPS,
    ),
    **p.ina3221(
        1,
        "2-0040",
        [("VDD_GPU", 20_000, 2000), ("VDD_CPU_SOC_MSS", 20_000, 1000), ("VIN_SYS_5V0", 5000, 2000)],
    ),
    **p.i2c_hwmon(
        2, "2-0044", "ina238", {"in1_input": 28_000, "curr1_input": 3121, "power1_input": 87_400_000}
    ),
    **p.fan(127, 2500),
}

BOARDS = {
    "nano": _NANO,
    "tx2": _TX2,
    "xavier-nx": _XAVIER_NX,
    "agx-xavier": _AGX_XAVIER,
    "orin-nano": _ORIN_NANO,
    "orin-nx": _ORIN_NX,
    "agx-orin": _AGX_ORIN,
    "agx-orin-jetpack5": _AGX_ORIN_JETPACK_5,
    "thor": _THOR,
}
