"""Made-up logs in each format that tegrastats, nvidia-smi, jtop and Jetson Power GUI have had."""

from datetime import datetime, timedelta

from jetgauge.traces.logs import Hints, read_log

START = datetime(2027, 3, 14, 9, 26, 53)

# `{clock}` and `{load}` are the GPU's, `{emc}` is the memory's share, `{a}` and `{b}` are two cores' loads.
TEGRASTATS = {
    "tx1-early": "RAM {ram}/3995MB (lfb 400x4MB) cpu [{a}%,{b}%,0%,0%]@1734 EMC {emc}%@1600 AVP 2%@80 "
    "NVDEC 268 "
    "MSENC 268 GR3D {load}%@{clock} EDP limit 1734",
    "nano": "RAM {ram}/3964MB (lfb 300x4MB) SWAP 0/1982MB (cached 0MB) IRAM 0/252kB(lfb 252kB) "
    "CPU [{a}%@1479,{b}%@1479,off,off] EMC_FREQ {emc}%@1600 GR3D_FREQ {load}%@{clock} APE 25 PLL@31C "
    "CPU@33.5C "
    "PMIC@100C GPU@{celsius}C AO@38C thermal@32.75C POM_5V_IN {mw}/4000 POM_5V_GPU 900/850 POM_5V_CPU "
    "700/650",
    "tx2": "RAM {ram}/7859MB (lfb 900x4MB) CPU [{a}%@2035,off,off,{b}%@2035,0%@2035,0%@2035] "
    "EMC_FREQ {emc}%@1866 GR3D_FREQ {load}%@{clock} APE 150 MTS fg 0% bg 2% PLL@40C MCPU@40C PMIC@100C "
    "GPU@{celsius}C BCPU@40C VDD_SYS_GPU 1500/1400 VDD_SYS_SOC 800/790 VDD_4V0_WIFI 0/0 VDD_IN {mw}/6000 "
    "VDD_SYS_CPU 900/850 VDD_SYS_DDR 1200/1150",
    "agx-xavier": "RAM {ram}/15692MB (lfb 2000x4MB) SWAP 0/7846MB (cached 0MB) "
    "CPU [{a}%@2265,{b}%@2265,0%@2265,0%@2265,off,off,off,off] EMC_FREQ {emc}%@2133 GR3D_FREQ "
    "{load}%@{clock} "
    "APE 150 MTS fg 0% bg 0% AO@35C GPU@{celsius}C PMIC@100C CPU@36C GPU {mw}/3000 CPU 600/600 SOC 1000/1000 "
    "CV 0/0 VDDRQ 400/400 SYS5V 2000/2000",
    "agx-orin-5": "{time} RAM {ram}/30536MB (lfb 5000x4MB) SWAP 0/15268MB (cached 0MB) "
    "CPU [{a}%@2201,{b}%@2201,0%@729,0%@729,0%@729,0%@729,0%@729,0%@729] EMC_FREQ {emc}%@3199 "
    "GR3D_FREQ {load}%@{clock} GR3D2_FREQ {load}%@0 VIC_FREQ 729 APE 174 CV0@-256C CPU@48.25C GPU@{celsius}C "
    "tj@49.5C VDD_GPU_SOC {mw}mW/9000mW VDD_CPU_CV 1000mW/900mW VIN_SYS_5V0 4000mW/4100mW NC 0mW/0mW "
    "VDDQ_VDD2_1V8AO 800mW/750mW NC 0mW/0mW",
    "orin-nano-6": "{time} RAM {ram}/7620MB (lfb 40x4MB) SWAP 0/3810MB (cached 0MB) "
    "CPU [{a}%@1728,{b}%@1728,0%@729,0%@729,0%@729,0%@729] EMC_FREQ {emc}%@3199 GR3D_FREQ {load}%@[{clock}] "
    "NVDEC off NVJPG off NVJPG1 off VIC off OFA off APE 200 cpu@50.5C soc2@49.25C soc0@49.75C gpu@{celsius}C "
    "tj@51.125C soc1@50.375C VDD_IN {mw}mW/9000mW VDD_CPU_GPU_CV 3000mW/2900mW VDD_SOC 2000mW/1900mW",
    "agx-orin-7.2": "{time} RAM {ram}/62817MB (lfb 9x4MB) CPU "
    "[{a}%@2201,{b}%@2201,0%@729,0%@729,0%@729,0%@729,"
    "0%@729,0%@729,0%@729,0%@729,0%@729,0%@729] EMC_FREQ {emc}%@3199 GR3D_FREQ {load}%@[0,{clock}] "
    "NVENC0 off "
    "NVDEC0 off VIC 12%@115 OFA off NVDLA0 off PVA0_FREQ off APE 174 cpu@51.5C/58.25C gpu@{celsius}C/88.5C "
    "VDD_GPU_SOC {mw}mW/9000mW/30000mW VDD_CPU_CV 1000mW/900mW/4000mW VIN_SYS_5V0 4000mW/4100mW/6000mW",
    "thor": "{time} RAM {ram}/125772MB (lfb 20x4MB) CPU "
    "[{a}%@2601,{b}%@2601,0%@972,0%@972,0%@972,0%@972,0%@972,"
    "0%@972,0%@972,0%@972,0%@972,0%@972,0%@972,0%@972] EMC_FREQ {emc}%@4266 GR3D_FREQ "
    "@[{clock},{clock},{clock}] "
    "NVENC0_FREQ @315 VIC off OFA_FREQ @315 PVA0_FREQ off APE 300 cpu@40.5C tj@41.25C soc012@39.5C "
    "gpu@{celsius}C soc345@39.75C VDD_GPU 3000mW/3000mW VDD_CPU_SOC_MSS 8000mW/8000mW "
    "VIN_SYS_5V0 5000mW/5000mW VIN {mw}mW/10000mW",
}
_USUAL = {"ram": 2048, "a": 100, "b": 20, "emc": 30, "load": 99, "clock": 918, "celsius": 55.5, "mw": 7000}

NVIDIA_SMI_HEADER = (
    "timestamp, index, name, utilization.gpu [%], utilization.memory [%], clocks.current.sm [MHz], "
    "clocks.max.sm [MHz], power.draw [W], temperature.gpu"
)


def tegrastats_line(generation="orin-nano-6", second=0, **figures):
    time = (START + timedelta(seconds=second)).strftime("%m-%d-%Y %H:%M:%S")
    return TEGRASTATS[generation].format(time=time, **{**_USUAL, **figures})


def nvidia_smi_line(second=0, index=0, load=100, memory=20, clock=1755, watts=310.25):
    time = (START + timedelta(seconds=second)).strftime("%Y/%m/%d %H:%M:%S.%f")[:-3]
    return f"{time}, {index}, NVIDIA A40, {load} %, {memory} %, {clock} MHz, 1755 MHz, {watts:.2f} W, 61"


def _moment(second):
    return START + timedelta(seconds=second)


OWN_HEADER = "Time,GPU ID,gpu_util,Power (W),temp_c"
JTOP_HEADER = (
    "time,uptime,CPU1,CPU2,CPU3,CPU4,RAM,SWAP,EMC,GPU,APE,NVDEC,Fan pwmfan0,Temp cpu,Temp gpu,Temp soc2,"
    "Power VDD_CPU_GPU_CV,Power VDD_SOC,Power TOT,jetson_clocks,nvp model"
)
POWER_GUI_HEADER = (
    "System-Time,NVPMODEL-POWER_MODE,CPU0-STATE,CPU0-CURR_FREQ,CPU0-CURR_LOAD,IGPU0-CURR_FREQ,IGPU0-CURR_LOAD,"
    "EMC-CURR_FREQ,EMC-CURR_LOAD,GPU-therm-CURR_TEMP,VDD_GPU_SOC-IN_POWER,VDD_GPU_SOC-AVG_POWER,"
    "VDD_CPU_CV-IN_POWER,VIN_SYS_5V0-IN_POWER,VDDQ_VDD2_1V8AO-IN_POWER"
)
DMON_HEADER = (
    "#Date       Time        gpu    pwr  gtemp  mtemp     sm    mem    enc    dec   mclk   pclk \n"
    "#YYYYMMDD   HH:MM:SS    Idx      W      C      C      %      %      %      %    MHz    MHz "
)
_RULE = "+" + "-" * 41 + "+" + "-" * 24 + "+" + "-" * 22 + "+"
_PANEL_TOP = f"""{_RULE}
| NVIDIA-SMI 550.54.15              Driver Version: 550.54.15      CUDA Version: 12.4     |
| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |
| Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |
{_RULE.replace("-", "=")}"""


def own_line(second=0, index=0, load=100, watts=30.5):
    return f"{_moment(second):%Y-%m-%d %H:%M:%S.%f},{index},{load},{watts:.2f},61"


def jtop_line(second=0, load=100, watts=30.5):
    uptime = timedelta(hours=20, seconds=second)  # it is quoted from the second day on, for its comma
    return (
        f"{_moment(second):%Y-%m-%d %H:%M:%S.%f},{f'{chr(34)}{uptime}{chr(34)}' if uptime.days else uptime},"
        f"90,30,OFF,0,0.41,0.0,0,{load:.1f},OFF,OFF,40.0,55.5,61.0,50.0,5000,2500,{watts * 1000:.0f},OFF,25W"
    )


def power_gui_line(second=0, load=100, watts=30.5):
    return (
        f"{_moment(second):%H:%M:%S},MAXN,True,2201.6,20,1300.5,{load},3199.0,30,61.0,"
        f"{watts * 1000 - 4000:.0f},9000,1000,3000,800"
    )


def dmon_line(second=0, index=0, load=100, watts=30.5):
    figures = (index, f"{watts:.0f}", 61, "-", load, 20, 0, 7, 7000, 1755)
    return f" {_moment(second):%Y%m%d   %H:%M:%S}" + "".join(f"{figure:>7}" for figure in figures) + " "


def smi_panel(second=0, loads=(100,), watts=30.5):
    """What plain `nvidia-smi` prints."""
    gpus = (
        f"|   {index}  NVIDIA A40                     On  |   00000000:0{index}:00.0 Off |{0:21} |\n"
        f"|  0%   61C    P0{watts:15.0f}W /  300W |    4000MiB /  46068MiB |{load:7}%      Default |\n"
        f"|{'':41}|{'':24}|{'N/A':>21} |\n{_RULE}"
        for index, load in enumerate(loads)
    )
    process = "|    0   N/A  N/A      4242      C   python                                       3990MiB |"
    return "\n".join([_moment(second).ctime() + "       ", _PANEL_TOP, *gpus, process, _RULE])


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


def traces_of(folder, text, **hints):
    path = folder / "log.txt"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_log(path, Hints(**hints))


def trace_of(folder, text, **hints):
    (trace,) = traces_of(folder, text, **hints)
    return trace
