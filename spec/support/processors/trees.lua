-- What each modelled processor's drivers show in sysfs, and how perf and libpfm4 know it. The type
-- numbers are model.h's. FIRST and SECOND stand for two real CPUs, and ALL for those online.
local function with(base, more)
  local files = {}
  for _, source in ipairs { base, more } do
    for path, text in pairs(source) do
      files[path] = text
    end
  end
  return files
end

local X86 = {
  type = 4, rdpmc = 1, ["format/event"] = "config:0-7", ["format/umask"] = "config:8-15",
  ["format/edge"] = "config:18", ["format/inv"] = "config:23", ["format/cmask"] = "config:24-31",
  ["events/instructions"] = "event=0xc0",
}

local INTEL = with(X86, {
  ["format/pc"] = "config:19", ["format/ldlat"] = "config1:0-15", ["format/offcore_rsp"] = "config1:0-63",
  ["events/cpu-cycles"] = "event=0x3c", ["caps/max_precise"] = 3,
})

local SKYLAKE = with(INTEL, {
  ["format/any"] = "config:21", ["format/frontend"] = "config1:0-23", ["caps/pmu_name"] = "skylake",
  ["events/mem-loads"] = "event=0xcd,umask=0x1,ldlat=3", ["events/mem-stores"] = "event=0xd0,umask=0x82",
  ["format/in_tx"] = "config:32", ["format/in_tx_cp"] = "config:33",
  ["events/topdown-slots-retired"] = "event=0xc2,umask=0x2",
  ["events/topdown-slots-issued"] = "event=0xe,umask=0x1",
  ["events/topdown-fetch-bubbles"] = "event=0x9c,umask=0x1",
  ["events/topdown-total-slots"] = "event=0x3c,umask=0x0", ["events/topdown-total-slots.scale"] = 4,
  ["events/topdown-recovery-bubbles"] = "event=0xd,umask=0x3,cmask=1",
  ["events/topdown-recovery-bubbles.scale"] = 4,
})

local GOLDEN_COVE = with(INTEL, {
  ["format/frontend"] = "config1:0-23", ["caps/pmu_name"] = "sapphire_rapids",
  ["events/mem-loads"] = "event=0xcd,umask=0x1,ldlat=3", ["events/mem-stores"] = "event=0xcd,umask=0x2",
  ["events/mem-loads-aux"] = "event=0x03,umask=0x82", ["events/slots"] = "event=0x00,umask=0x4",
  ["events/topdown-retiring"] = "event=0x00,umask=0x80",
  ["events/topdown-bad-spec"] = "event=0x00,umask=0x81",
  ["events/topdown-fe-bound"] = "event=0x00,umask=0x82",
  ["events/topdown-be-bound"] = "event=0x00,umask=0x83",
  ["events/topdown-heavy-ops"] = "event=0x00,umask=0x84",
  ["events/topdown-br-mispredict"] = "event=0x00,umask=0x85",
  ["events/topdown-fetch-lat"] = "event=0x00,umask=0x86",
  ["events/topdown-mem-bound"] = "event=0x00,umask=0x87",
})

local GRACEMONT = with(INTEL, {
  type = 40, cpus = "SECOND", ["caps/pmu_name"] = "alderlake_hybrid",
  ["events/mem-loads"] = "event=0xd0,umask=0x5,ldlat=3", ["events/mem-stores"] = "event=0xd0,umask=0x6",
  ["events/topdown-retiring"] = "event=0xc2,umask=0x0", ["events/topdown-bad-spec"] = "event=0x73,umask=0x0",
  ["events/topdown-fe-bound"] = "event=0x71,umask=0x0", ["events/topdown-be-bound"] = "event=0x74,umask=0x0",
})

local CSTATE = { ["format/event"] = "config:0-63", ["events/c6-residency"] = "event=0x02" }
local CORE_CSTATES = with(CSTATE, {
  type = 44, cpumask = "ALL", ["events/c1-residency"] = "event=0x00", ["events/c3-residency"] = "event=0x01",
  ["events/c7-residency"] = "event=0x03",
})
local PACKAGE_CSTATES = with(CSTATE, {
  type = 45, cpumask = "FIRST", ["events/c2-residency"] = "event=0x00",
  ["events/c3-residency"] = "event=0x01",
  ["events/c7-residency"] = "event=0x03",
})

local MSR = {
  type = 60, ["format/event"] = "config:0-63", ["events/tsc"] = "event=0x00", ["events/aperf"] = "event=0x01",
  ["events/mperf"] = "event=0x02", ["events/smi"] = "event=0x04",
}

local POWER = {
  type = 48, cpumask = "FIRST", ["format/event"] = "config:0-7", ["events/energy-pkg"] = "event=0x02",
  ["events/energy-pkg.scale"] = "2.3283064365386962890625e-10", ["events/energy-pkg.unit"] = "Joules",
}

local function box(type, umask)
  return {
    type = type, cpumask = "FIRST", ["format/event"] = "config:0-7", ["format/umask"] = umask,
    ["format/edge"] = "config:18", ["format/inv"] = "config:23", ["format/cmask"] = "config:24-28",
    ["format/thresh"] = "config:24-31",
  }
end

local ZEN = with(X86, {
  ["format/event"] = "config:0-7,32-35", ["events/cpu-cycles"] = "event=0x76", ["caps/max_precise"] = 0,
})
local OLD_IBS = { type = 41, ["format/cnt_ctl"] = "config:19" }
local IBS = with(OLD_IBS, { ["format/swfilt"] = "config2:0" })

local ARM = {
  type = 42, cpus = "ALL", ["format/event"] = "config:0-15", ["format/long"] = "config1:0",
  ["format/rdpmc"] = "config1:1", ["events/cpu_cycles"] = "event=0x0011",
  ["events/inst_retired"] = "event=0x0008", ["events/l1d_cache_refill"] = "event=0x0003",
  ["events/ll_cache_rd"] = "event=0x0036", ["events/ll_cache_miss_rd"] = "event=0x0037",
}

local ARM_V8_4 = with(ARM, {
  ["caps/slots"] = "0x00000005", ["events/op_retired"] = "event=0x003a", ["events/op_spec"] = "event=0x003b",
  ["events/stall_slot_backend"] = "event=0x003d", ["events/stall_slot_frontend"] = "event=0x003e",
  ["events/stall_slot"] = "event=0x003f",
})

local WATCHDOG, USER_ACCESS = { nmi_watchdog = 1 }, { nmi_watchdog = 0, perf_user_access = 1 }

local TREES = {
  skylake = {
    cpuid = "GenuineIntel-6-5E-3", libpfm = "skl", sysctls = WATCHDOG,
    pmus = {
      cpu = SKYLAKE, cstate_core = CORE_CSTATES, cstate_pkg = PACKAGE_CSTATES,
      uncore_cbox_0 = box(46, "config:8-15"), uncore_cbox_1 = box(47, "config:8-15"),
      uncore_arb = box(49, "config:8-15"), msr = MSR, power = POWER,
    },
  },
  ["sapphire-rapids"] = {
    cpuid = "GenuineIntel-6-8F-8", libpfm = "spr", sysctls = WATCHDOG,
    pmus = {
      cpu = GOLDEN_COVE, msr = MSR, power = POWER, cstate_core = CORE_CSTATES, cstate_pkg = PACKAGE_CSTATES,
      uncore_imc_0 = with(box(49, "config:8-15"), {
        ["events/cas_count_read"] = "event=0x05,umask=0xcf",
        ["events/cas_count_write"] = "event=0x05,umask=0xf0",
      }),
      uncore_upi_0 = box(50, "config:8-15,32-55"), uncore_m2m_0 = box(51, "config:8-15,32-55"),
      uncore_cha_0 = box(46, "config:8-15,32-63"), uncore_cha_1 = box(47, "config:8-15,32-63"),
    },
  },
  ["alder-lake"] = {
    cpuid = "GenuineIntel-6-97-2", sysctls = WATCHDOG, has_two_core_types = true,
    pmus = {
      cpu_core = with(GOLDEN_COVE, { cpus = "FIRST", ["caps/pmu_name"] = "alderlake_hybrid" }),
      cpu_atom = GRACEMONT, msr = MSR,
    },
  },
  zen3 = {
    cpuid = "AuthenticAMD-25-1-1", libpfm = "amd64_fam19h_zen3", sysctls = WATCHDOG,
    pmus = {
      cpu = ZEN, ibs_op = IBS, amd_l3 = box(46, "config:8-15"), msr = MSR, power = POWER,
      amd_df = with(box(47, "config:8-15"), { ["format/event"] = "config:0-7,32-35,59-60" }),
    },
  },
  ["zen3-linux6.1"] = {
    cpuid = "AuthenticAMD-25-1-1", libpfm = "amd64_fam19h_zen3", sysctls = WATCHDOG,
    pmus = { cpu = ZEN, ibs_op = OLD_IBS },
  },
  zen4 = {
    cpuid = "AuthenticAMD-25-11-1", libpfm = "amd64_fam19h_zen4", sysctls = WATCHDOG,
    pmus = { cpu = ZEN, ibs_op = with(IBS, { ["format/l3missonly"] = "config:16" }) },
  },
  neoverse = { cpuid = "0x00000000410fd0c0", sysctls = USER_ACCESS, pmus = { armv8_pmuv3_0 = ARM } },
  ["neoverse-n2"] =
    { cpuid = "0x00000000410fd490", sysctls = USER_ACCESS, pmus = { armv8_pmuv3_0 = ARM_V8_4 } },
  ["big-little"] = {
    cpuid = "0x00000000410fd0b0", sysctls = USER_ACCESS, has_two_core_types = true,
    pmus = {
      armv8_cortex_a76 = with(ARM, { cpus = "FIRST" }),
      armv8_cortex_a55 = with(ARM, { type = 43, cpus = "SECOND" }),
    },
  },
}
TREES["skylake-smt"] = with(TREES.skylake, { smt = 1 })

return TREES
