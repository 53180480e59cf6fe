"""The files of each subsystem, as the kernel lays them out."""

from jetgauge.sources.simulated.layout import Link, under

SYNTHETIC_NOTE = "This tree is synthetic: written from documented layouts, not taken from a board."
DEBUG = "/sys/kernel/debug"
BPMP = f"{DEBUG}/bpmp/debug"
CONTAINER = "c0ffee123456" + "0" * 52


def identity(model, compatible, l4t):
    release, revision = l4t.split(".", 1)
    return {
        "/sys/firmware/devicetree/base/model": f"{model}\0",
        "/sys/firmware/devicetree/base/compatible": "".join(f"nvidia,{name}\0" for name in compatible),
        "/sys/firmware/devicetree/base/serial-number": "1421999999999\0",
        "/etc/nv_tegra_release": f"# R{release} (release), REVISION: {revision}, GCID: 1, BOARD: generic",
    }


def power_modes(names, in_force):
    headers = "".join(
        f"< POWER_MODEL ID={id_} NAME={name} >\nCPU_ONLINE CORE_0 1\n" for id_, name in enumerate(names)
    )
    return {
        "/etc/nvpmodel.conf": f"# < POWER_MODEL ID=9 NAME=COMMENTED_OUT >\n{headers}< PM_CONFIG DEFAULT=0 >",
        "/var/lib/nvpmodel/status": f"pmode:{in_force:04} fmode:quiet",
    }


def devfreq(device, name, hertz, ceiling, steps):
    folder = f"{device}/devfreq/{name}"
    return {
        f"/sys/class/devfreq/{name}": Link(folder),
        **under(
            folder, {"cur_freq": hertz, "min_freq": steps[0], "max_freq": ceiling, "device": Link(device)}
        ),
        **under(folder, {"available_frequencies": " ".join(map(str, steps)), "governor": "nvhost_podgov"}),
    }


def gpu(device, load, hertz, ceiling, steps):
    name = device.rpartition("/")[2]
    return {
        **devfreq(device, name, hertz, ceiling, steps),
        **under(device, {"load": load, "railgate_enable": 0, "is_railgated": "no", "counters_reset": 0}),
        f"{device}/of_node/name": name.partition(".")[2] + "\0",
    }


def cpus(count, kilohertz, floor, ceiling, top, offline=(), cluster=4):
    base, files = "/sys/devices/system/cpu", {}
    online = [core for core in range(count) if core not in offline]
    for core in range(count):
        first = core - core % cluster
        policy = f"{base}/cpufreq/policy{first}"
        files.update(under(f"{base}/cpu{core}", {"online": int(core in online), "cpufreq": Link(policy)}))
        files[f"{policy}/related_cpus"] = " ".join(map(str, range(first, min(first + cluster, count))))
        files.update(under(policy, {"scaling_cur_freq": kilohertz, "scaling_governor": "schedutil"}))
        files.update(under(policy, {"scaling_min_freq": floor, "scaling_max_freq": ceiling}))
        files.update(under(policy, {"cpuinfo_min_freq": floor, "cpuinfo_max_freq": top}))
    rows = "".join(f"cpu{core} 1000 0 500 8000 100 10 10 0 0 0\n" for core in online)
    files["/proc/stat"] = f"cpu  9000 0 4500 72000 900 90 90 0 0 0\n{rows}intr 1 0 0\nbtime 1790000000"
    return files


def ram(total_kib):
    """Of any total, 1,500,000 KiB are in use."""
    sizes = {
        "MemTotal": total_kib,
        "MemFree": total_kib - 2_100_000,
        "MemAvailable": total_kib - 1_600_000,
        "Buffers": 100_000,
        "Cached": 500_000,
        "SwapCached": 1000,
        "SwapTotal": 2_000_000,
        "SwapFree": 1_900_000,
    }
    return {
        "/proc/meminfo": "\n".join(f"{name + ':':<16}{kib:>8} kB" for name, kib in sizes.items()),
        "/proc/buddyinfo": (
            "Node 0, zone      DMA     5     4     3     2     1     1     1     1     1     1    30 \n"
            "Node 0, zone   Normal   120    90    70    50    30    20    10     5     2     1     3 "
        ),
    }


def nvmap(cuda_kib=400_000):
    rows = [("Xorg", 901, 20_000), ("my model.py", 4321, cuda_kib), ("gnome-shell", 1200, 0)]
    table = "CLIENT                        PROCESS      PID        SIZE\n"
    table += "".join(f"{'user':<18} {name:>18} {pid:>8} {kib:>10}K\n" for name, pid, kib in rows)
    table += f"{'total':<18} {'':>18} {'':>8} {20_000 + cuda_kib:>10}K"
    return {
        **under(f"{DEBUG}/nvmap/iovmm", {"clients": table, "maps": table}),
        "/proc/901/cgroup": "0::/user.slice/user-1000.slice/session-1.scope",
        "/proc/4321/cgroup": f"0::/system.slice/docker-{CONTAINER}.scope",
    }


def bpmp_emc(hertz, top):
    return under(
        f"{BPMP}/clk/emc", {"rate": hertz, "min_rate": 204_000_000, "max_rate": top, "mrq_rate_locked": 0}
    )


def thermal(zones, coolers, trips):
    """Zones by type, in millidegrees; "" stands for EAGAIN. The CPU and GPU zones get the trips."""
    base, files = "/sys/devices/virtual/thermal", {}
    for number, (kind, temperature) in enumerate(zones.items()):
        zone = f"{base}/thermal_zone{number}"
        files[f"/sys/class/thermal/thermal_zone{number}"] = Link(zone)
        files.update(under(zone, {"type": kind, "temp": temperature}))
        for n, (trip_type, millidegrees, cooler) in enumerate(
            trips if kind[:3].lower() in ("cpu", "gpu") else ()
        ):
            files.update(
                under(zone, {f"trip_point_{n}_type": trip_type, f"trip_point_{n}_temp": millidegrees})
            )
            if cooler is not None:
                files.update(
                    under(
                        zone, {f"cdev{n}": Link(f"{base}/cooling_device{cooler}"), f"cdev{n}_trip_point": n}
                    )
                )
    for number, (kind, state) in enumerate(coolers.items()):
        files[f"/sys/class/thermal/cooling_device{number}"] = Link(f"{base}/cooling_device{number}")
        files.update(under(f"{base}/cooling_device{number}", {"type": kind, "cur_state": state}))
    return files


def hwmon(number, device, driver, files):
    folder = f"{device}/hwmon/hwmon{number}"
    return {f"/sys/class/hwmon/hwmon{number}": Link(folder), **under(folder, {"name": driver, **files})}


def i2c_hwmon(number, address, driver, files):
    device = f"/sys/devices/platform/i2c/{address}"
    return {
        f"/sys/bus/i2c/devices/{address}": Link(device),
        f"{device}/name": driver,
        **hwmon(number, device, driver, files),
    }


def ina3221(number, address, rails):
    """Each rail is its label, millivolts and milliamperes."""
    files = {"in7_label": "sum of shunt voltages", "in7_input": 9000, "curr4_input": 2222}
    for n, (label, millivolts, milliamperes) in enumerate(rails, start=1):
        files.update({f"in{n}_label": label, f"in{n}_input": millivolts, f"curr{n}_input": milliamperes})
        files.update({f"curr{n}_max": 4000, f"curr{n}_crit": 5000})
    return i2c_hwmon(number, address, "ina3221", files)


def ina3221x(number, address, rails):
    """The same chip under JetPack 4's driver, which also gives milliwatts."""
    device = f"/sys/bus/i2c/drivers/ina3221x/{address}"
    files = {"name": "ina3221x"}
    for n, (label, millivolts, milliamperes) in enumerate(rails):
        channel = {
            f"rail_name_{n}": label,
            f"in_voltage{n}_input": millivolts,
            f"in_current{n}_input": milliamperes,
            f"in_power{n}_input": millivolts * milliamperes // 1000,
            f"crit_current_limit_{n}": "5000 ma",
        }
        files.update(under(f"iio:device{number}", channel))
    return {f"/sys/bus/i2c/devices/{address}": Link(device), **under(device, files)}


def fan(pwm, rpm):
    return {
        **hwmon(0, "/sys/devices/platform/pwm-fan", "pwmfan", {"pwm1": pwm}),
        **hwmon(5, "/sys/devices/platform/39c0000.tachometer", "pwm_tach", {"rpm": rpm}),
    }


def old_fan(pwm, rpm):
    return under("/sys/devices/pwm-fan", {"target_pwm": pwm, "rpm_measured": rpm, "temp_control": 1})


def overcurrent(*counts):
    events = {f"oc{n}_event_cnt": count for n, count in enumerate(counts, start=1)}
    return hwmon(3, "/sys/devices/platform/soctherm-oc-event", "soctherm_oc", events)


def engines(running, stopped):
    """A stopped engine keeps a rate, and a clock that is no engine's lies among them."""
    clocks = {
        **{name: (1, hertz) for name, hertz in running.items()},
        **dict.fromkeys(stopped, (0, 115_200_000)),
    }
    files = {}
    for name, (users, hertz) in {**clocks, "pll_p": (9, 408_000_000)}.items():
        files.update(under(f"{DEBUG}/clk/{name}", {"clk_enable_count": users, "clk_rate": hertz}))
    return files
