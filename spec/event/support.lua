-- What the specs of event names share: other machines, and attrs as text.
local event = require "perfbpf.event"
local file = require "perfbpf.system.file"
local support = require "spec.support"

local events = {}

--- An attr's non-zero fields in alphabetical order, such as "config=0x2 type=0x1".
function events.show(attr)
  local words = {}
  for name, value in pairs(attr:fields()) do
    if name ~= "size" then
      words[#words + 1] = value == true and name or ("%s=0x%x"):format(name, value)
    end
  end
  table.sort(words, function(a, b) return a:match("[^=]*") < b:match("[^=]*") end)
  return table.concat(words, " ")
end

--- What an event opens, with " | " between its PMUs; or "refused: " and the message.
function events.encoding(given)
  local spec, message = event.parse_one(given)
  local texts = {}
  for index, variant in ipairs(spec and spec.variants or {}) do
    texts[index] = events.show(variant.attr)
  end
  return spec and table.concat(texts, " | ") or "refused: " .. message
end

--- One field of every Spec in a list; false where it is absent.
function events.column(list, key)
  local values = {}
  for index, spec in ipairs(list) do
    values[index] = spec[key] or false
  end
  return values
end

--- Asserts that the event is refused with each of the plain strings that follow. Gives the errno.
function events.refused(given, ...)
  local message, code = support.refusal(event.parse(given))
  support.contains(message, ...)
  return code
end

--- Makes the Lua layer see SYSFS_PATH, until the result is closed.
function events.sysfs(path)
  local getenv = os.getenv
  rawset(os, "getenv", function(name) return name == "SYSFS_PATH" and path or getenv(name) end)
  return setmetatable({}, { __close = function() rawset(os, "getenv", getenv) end })
end

--- Writes `{ pmu = { ["format/event"] = "config:0-7", ... } }` as a sysfs tree.
function events.write_tree(root, pmus)
  local directories = { support.quote(root) }
  for name in pairs(pmus) do
    for _, part in ipairs { "format", "events" } do
      table.insert(directories, support.quote(("%s/bus/event_source/devices/%s/%s"):format(root, name, part)))
    end
  end
  support.shell("mkdir -p " .. table.concat(directories, " "))
  for name, files in pairs(pmus) do
    for path, text in pairs(files) do
      assert(file.write(("%s/bus/event_source/devices/%s/%s"):format(root, name, path), text .. "\n"))
    end
  end
end

--- A machine with these PMUs, for `local machine <close> = events.machine { ... }`.
function events.machine(pmus)
  local directory = support.directory()
  events.write_tree(directory.path, pmus)
  local override = events.sysfs(directory.path)
  return setmetatable({ path = directory.path }, {
    __close = function()
      local _ <close> = directory
      local _ <close> = override
    end,
  })
end

--- The encodings of names in a new process, since perf and libpfm4 read the real environment.
function events.encodings_under(environment, names)
  local source = { 'local encoding = require("spec.event.support").encoding' }
  for index, name in ipairs(names) do
    source[index + 1] = ("print(encoding(%q))"):format(name)
  end
  local lua = support.shell("command -v " .. support.LUA):match("[^\n]+")
  local command = ("env %s %s -e %s"):format(environment, lua, support.quote(table.concat(source, "\n")))
  local output, status = support.shell(command)
  assert(status == 0, output)
  local lines = {}
  for line in output:gmatch("([^\n]*)\n") do
    lines[#lines + 1] = line
  end
  return lines
end

local function core_pmu(type, cpus)
  return {
    type = type, cpus = cpus,
    ["format/event"] = "config:0-7,32-35", ["format/umask"] = "config:8-15",
    ["format/edge"] = "config:18", ["format/cmask"] = "config:24-31",
    ["format/ldlat"] = "config1:0-15", ["format/offcore_rsp"] = "config1:0-63",
    ["events/mem-loads"] = "event=0xcd,umask=0x1,ldlat=3",
  }
end

local function box(type)
  return {
    type = type, cpumask = "0,8", ["format/event"] = "config:0-7", ["format/umask"] = "config:8-15",
    ["events/cas_reads"] = "event=0x04,umask=0x03", ["events/cas_reads.unit"] = "MiB",
    ["events/cas_reads.scale"] = "6.103515625e-5",
  }
end

--- An invented two-socket server.
events.SERVER = {
  cpu = core_pmu(4), software = { type = 1 },
  uncore_imc_0 = box(20), uncore_imc_2 = box(21), uncore_imc_10 = box(22),
  uncore_imc_free_running_0 = { type = 23, cpumask = "0", ["format/event"] = "config:0-7" },
  uncore_imc_free_running_1 = { type = 24, cpumask = "0", ["format/event"] = "config:0-7" },
  sensor = {
    type = 30, ["format/event"] = "config:0-63", ["format/chip"] = "config3:4-7",
    ["events/heat"] = "event=7", ["events/heat.snapshot"] = "1",
    ["events/by_chip"] = "event=8,chip=?",
  },
}

--- An invented laptop with two core types.
events.HYBRID = { cpu_core = core_pmu(4, "0-3"), cpu_atom = core_pmu(9, "4-5") }
events.HYBRID.cpu_core["events/slots"] = "event=0,umask=4"

return events
