-- Runs programs on modelled processors. docs/testing.md says what the models cover.
local TREES = require "spec.support.processors.trees"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local support = require "spec.support"

local processors = {}

local DEVICES = "/bus/event_source/devices/"
local REAL_PMUS = { "software", "tracepoint", "breakpoint", "uprobe", "kprobe" }

local online = require("perfbpf.system.cpus").online()
--- The CPUs of the two core types, on a model that has two.
processors.FIRST, processors.SECOND = online[1], online[2]

local function write_tree(root, tree)
  local files, folders = {}, {}
  local cpus = { FIRST = online[1], SECOND = online[2], ALL = table.concat(online, ",") }
  for name, pmu in pairs(tree.pmus) do
    for path, text in pairs(pmu) do
      files[DEVICES .. name .. "/" .. path] = cpus[text] or text
    end
  end
  for name, value in pairs(tree.sysctls) do
    files["/proc/sys/kernel/" .. name] = value
  end
  -- One socket, with one thread on each core.
  for _, cpu in ipairs(online) do
    for name, value in pairs {
      thread_siblings_list = cpu, core_cpus_list = cpu, core_id = cpu, physical_package_id = 0, die_id = 0,
      package_cpus_list = cpus.ALL, die_cpus_list = cpus.ALL,
    } do
      files[("/devices/system/cpu/cpu%d/topology/%s"):format(cpu, name)] = value
    end
  end
  files["/devices/system/cpu/online"], files["/devices/system/cpu/possible"] = cpus.ALL, cpus.ALL
  files["/devices/system/cpu/present"], files["/devices/system/cpu/smt/active"] = cpus.ALL, tree.smt or 0
  for path in pairs(files) do
    folders[#folders + 1] = support.quote(root .. path:match("^.*/"))
  end
  support.shell(("rm -rf %s; mkdir -p %s"):format(support.quote(root), table.concat(folders, " ")))
  for path, text in pairs(files) do
    assert(file.write(root .. path, text .. "\n"))
  end
  for _, name in ipairs(REAL_PMUS) do
    local real = "/sys" .. DEVICES .. name
    support.shell(("[ ! -e %s ] || ln -s %s %s"):format(real, real, support.quote(root .. DEVICES)))
  end
end

local written = {}

--- The words to put before a command, so that it runs on that processor.
function processors.prefix(name)
  local tree = TREES[name] or error("no such model; there are "
    .. table.concat(require("perfbpf.util.suggest").keys(TREES), ", "), 0)
  local folder = assert(require("perfbpf.native").real_path(support.BUILD .. "/processors"))
  if not written[name] then
    write_tree(folder .. "/" .. name, tree)
    written[name] = true
  end
  local words = { "env" }
  for variable, value in pairs {
    LD_PRELOAD = folder .. "/stand_in.so", SYSFS_PATH = folder .. "/" .. name, PERFBPF_MODEL = name,
    PERFBPF_MODEL_FIRST_CPU = online[1], PERFBPF_MODEL_SECOND_CPU = online[2], PERF_CPUID = tree.cpuid,
    XDG_CACHE_HOME = folder .. "/" .. name .. "/cache",
    -- libpfm4 must not go by the real CPU.
    LIBPFM_FORCE_PMU = tree.libpfm or "perf",
  } do
    words[#words + 1] = variable .. "=" .. support.quote(value)
  end
  if tree.has_two_core_types then
    needs.cpus(2)
    table.insert(words, 1, ("taskset -c %d,%d"):format(online[1], online[2]))
  end
  return table.concat(words, " ")
end

function processors.needs_perf()
  needs.program("perf")
  needs.that(support.shell("uname -m") == "x86_64\n", "perf's tables for x86")
end

--- The environment that chooses each perf, by its release. `make test-perfs` adds to the installed one.
function processors.perfs()
  local folder, perfs = os.getenv("PERFBPF_PERFS"), { installed = "" }
  for release in support.shell(folder and "ls " .. support.quote(folder) or "true"):gmatch("%S+") do
    perfs[release] = ("PATH=%s:$PATH"):format(support.quote(folder .. "/" .. release))
  end
  return perfs
end

local PREAMBLE = [[
local pb, assert = require "perfbpf", require "luassert"
local support = require "spec.support"
local contains, refusal, FIRST, SECOND = support.contains, support.refusal, %d, %d
local notes = {}
function pb.on_note(sentence) notes[#notes + 1] = sentence end
local function touched(...) return { support.workload("touched"), ... } end
]]

--- Runs Lua source there, and fails if that does. It has `pb`, `assert`, `contains`, `refusal`,
--- FIRST, SECOND, the `notes` so far, and `touched(...)` for that workload's command.
function processors.check(name, source, environment)
  needs.root()
  local preamble = PREAMBLE:format(online[1], online[2] or -1):gsub("\n", " ")
  local lua = support.shell("command -v " .. support.LUA):match("[^\n]+")
  local output, status = support.shell(("%s %s %s -e %s")
    :format(processors.prefix(name), environment or "", lua, support.quote(preamble .. source)))
  assert(status == 0, output)
end

return processors
