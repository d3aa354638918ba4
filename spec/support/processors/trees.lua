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
  ["events/topdown-slots-retired"] = "event=0xc2,umask=0x2",
})

local GOLDEN_COVE = with(INTEL, {
  ["format/frontend"] = "config1:0-23", ["caps/pmu_name"] = "sapphire_rapids",
  ["events/mem-loads"] = "event=0xcd,umask=0x1,ldlat=3", ["events/mem-stores"] = "event=0xcd,umask=0x2",
  ["events/mem-loads-aux"] = "event=0x03,umask=0x82", ["events/slots"] = "event=0x00,umask=0x4",
  ["events/topdown-retiring"] = "event=0x00,umask=0x80",
  ["events/topdown-bad-spec"] = "event=0x00,umask=0x81",
  ["events/topdown-fe-bound"] = "event=0x00,umask=0x82",
  ["events/topdown-be-bound"] = "event=0x00,umask=0x83",
})

local GRACEMONT = with(INTEL, {
  type = 40, cpus = "SECOND", ["caps/pmu_name"] = "alderlake_hybrid",
  ["events/mem-loads"] = "event=0xd0,umask=0x5,ldlat=3", ["events/mem-stores"] = "event=0xd0,umask=0x6",
  ["events/topdown-retiring"] = "event=0xc2,umask=0x0", ["events/topdown-bad-spec"] = "event=0x73,umask=0x0",
  ["events/topdown-fe-bound"] = "event=0x71,umask=0x0", ["events/topdown-be-bound"] = "event=0x74,umask=0x0",
})

local CSTATE = { ["format/event"] = "config:0-63", ["events/c6-residency"] = "event=0x02" }

local function box(type, umask)
  return {
    type = type, cpumask = "FIRST", ["format/event"] = "config:0-7", ["format/umask"] = umask,
    ["format/edge"] = "config:18", ["format/inv"] = "config:23", ["format/cmask"] = "config:24-28",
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

local WATCHDOG, USER_ACCESS = { nmi_watchdog = 1 }, { nmi_watchdog = 0, perf_user_access = 1 }

return {
  skylake = {
    cpuid = "GenuineIntel-6-5E-3", libpfm = "skl", sysctls = WATCHDOG,
    pmus = {
      cpu = SKYLAKE, cstate_core = with(CSTATE, { type = 44, cpumask = "ALL" }),
      cstate_pkg = with(CSTATE, { type = 45, cpumask = "FIRST" }),
      uncore_cbox_0 = box(46, "config:8-15"), uncore_cbox_1 = box(47, "config:8-15"),
    },
  },
  ["sapphire-rapids"] = {
    cpuid = "GenuineIntel-6-8F-8", libpfm = "spr", sysctls = WATCHDOG,
    pmus = {
      cpu = GOLDEN_COVE,
      uncore_cha_0 = box(46, "config:8-15,32-63"), uncore_cha_1 = box(47, "config:8-15,32-63"),
    },
  },
  ["alder-lake"] = {
    cpuid = "GenuineIntel-6-97-2", sysctls = WATCHDOG, has_two_core_types = true,
    pmus = {
      cpu_core = with(GOLDEN_COVE, { cpus = "FIRST", ["caps/pmu_name"] = "alderlake_hybrid" }),
      cpu_atom = GRACEMONT,
    },
  },
  zen3 = {
    cpuid = "AuthenticAMD-25-1-1", libpfm = "amd64_fam19h_zen3", sysctls = WATCHDOG,
    pmus = { cpu = ZEN, ibs_op = IBS, amd_l3 = box(46, "config:8-15") },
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
  ["big-little"] = {
    cpuid = "0x00000000410fd0b0", sysctls = USER_ACCESS, has_two_core_types = true,
    pmus = {
      armv8_cortex_a76 = with(ARM, { cpus = "FIRST" }),
      armv8_cortex_a55 = with(ARM, { type = 43, cpus = "SECOND" }),
    },
  },
}
