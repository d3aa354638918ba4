-- What the specs of recordings share: reading them, and what perf says of them.
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local recordings = {}

local Scratch = {}
Scratch.__index = Scratch

function Scratch:__close()
  getmetatable(self.directory).__close()
end

--- A directory that is also the home of what runs in it, so that no test touches the user's ~/.debug.
--- `data` is the path of a recording there.
function recordings.scratch()
  local directory = support.directory()
  return setmetatable({
    directory = directory, path = directory.path, data = directory.path .. "/perf.data",
    prefix = "env -u PERF_BUILDID_DIR HOME=" .. directory.path,
  }, Scratch)
end

--- Gives the file's path.
function Scratch:save(bytes, name)
  local path = name and self.path .. "/" .. name or self.data
  assert(io.open(path, "wb")):write(bytes):close()
  return path
end

function Scratch:bytes()
  local stream <close> = assert(io.open(self.data, "rb"))
  return stream:read("a")
end

--- Runs a command that must succeed, and gives its standard output. perf mounts tracefs if it has to, so
--- root's commands get a mount namespace of their own.
function Scratch:run(command)
  local output, status = support.shell(("%s $([ $(id -u) = 0 ] && echo unshare -m) sh -c %s 2>%s/errors")
    :format(self.prefix, support.quote(command), self.path))
  assert(status == 0, command .. ":\n" .. support.shell("cat " .. self.path .. "/errors"))
  return output
end

--- Runs Lua source that must succeed, with `pb`, and with `DATA` and `HOME` for the paths.
function Scratch:lua(source, prefix)
  local preamble = ("local pb, DATA, HOME = require 'perfbpf', %q, %q function pb.on_note() end\n")
    :format(self.data, self.path)
  local output, status = support.lua(preamble .. source, self.prefix .. " " .. (prefix or ""))
  assert(status == 0, output)
  return output
end

--- The installed perf, and those that `make test-perfs` has fetched. Each has `name` and `command`, a
--- function that skips the test unless it is there.
function recordings.perfs()
  local list = { { name = "perf", command = function() return needs.program("perf") or "perf" end } }
  local folder = os.getenv("PERFBPF_PERFS")
  for release in (folder and support.shell("ls " .. support.quote(folder)) or ""):gmatch("[^\n]+") do
    list[#list + 1] = {
      name = "the perf of " .. release,
      command = function() return ("%s/%s/perf"):format(folder, release) end,
    }
  end
  return list
end

--- All that a recording holds: `records`, `samples`, `notes` as one text, `stats` and `recording`.
function recordings.read(path, options)
  local reader <close> = assert(pb.read(path, options))
  local read = { records = {}, samples = {}, recording = reader.recording }
  for record in reader:records() do
    read.records[#read.records + 1] = record
    read.samples[#read.samples + 1] = record.kind == "sample" and record or nil
  end
  assert(reader:done())
  read.stats, read.notes = reader:stats(), table.concat(reader.notes, "\n")
  return read
end

local function branches_of(sample)
  local branches = {}
  for index, branch in ipairs(sample.branch_stack) do
    branches[index] = ("0x%x/0x%x/%s/%s/%s/%d"):format(branch.from, branch.to,
      branch.mispred and "M" or branch.predicted and "P" or "-", branch.in_tx and "X" or "-",
      branch.abort and "A" or "-", branch.cycles)
  end
  return table.concat(branches, " ")
end

-- In the order in which perf script prints them. Each gives a sample's as it does.
local COLUMNS = {
  { "tid", function(sample) return sample.tid end },
  { "time",
    function(sample) return ("%d.%09d:"):format(sample.time // 1000000000, sample.time % 1000000000) end },
  { "period", function(sample) return sample.period end },
  { "event", function(sample) return sample.event .. ":" end },
  { "addr", function(sample) return ("%x"):format(sample.addr) end },
  { "data_src", function(sample) return ("%x"):format(sample.data_src.val) end },
  { "weight", function(sample) return sample.weight end },
  { "ip", function(sample) return ("%x"):format(sample.ip) end },
  { "brstack", branches_of, field = "branch_stack" },
}

local function columns_of_all(samples)
  local columns = {}
  for _, column in ipairs(COLUMNS) do
    local is_in_all = true
    for _, sample in ipairs(samples) do
      is_in_all = is_in_all and sample[column.field or column[1]] ~= nil
    end
    columns[#columns + 1] = is_in_all and column or nil
  end
  return columns
end

local function assert_same_lines(theirs, ours)
  for index = 1, math.max(#theirs, #ours) do
    assert(theirs[index] == ours[index], ("sample %d of %d: perf has\n%s\nand we have\n%s")
      :format(index, #theirs, theirs[index], ours[index]))
  end
end

--- Only perf's dump has a chain's markers, and its addresses as they were recorded.
local function assert_same_chains(script, samples)
  local theirs, ours = {}, {}
  for _, sample in ipairs(samples) do
    local chain = sample.callchain
    ours[#ours + 1] = chain and ("%016x "):rep(#chain):format(table.unpack(chain))
  end
  local dump = ours[1] and script("-D"):gsub(" %(PERF_CONTEXT_[%u_]+%)", "") or ""
  for chain in dump:gmatch("%.%.%. FP chain: nr:%d+\n([%s%x.:]*)") do
    theirs[#theirs + 1] = chain:gsub("%.+ *%d+: (%x+)\n", "%1 "):match("^[%x ]*%x ") or ""
  end
  assert_same_lines(theirs, ours)
end

--- Asserts that perf script gives the same samples in the same order. Gives what `read` does, and the names
--- of the columns that were compared.
function recordings.compare(scratch, perf, path)
  local function script(arguments)
    return scratch:run(("%s script -f --no-itrace -i %s %s"):format(perf, path, arguments))
  end
  local read, theirs, ours = recordings.read(path), {}, {}
  local columns = columns_of_all(read.samples)
  local names = table.concat(support.column(columns, 1), ",")
  for index, sample in ipairs(read.samples) do
    local values = {}
    for place, column in ipairs(columns) do
      values[place] = column[2](sample)
    end
    ours[index] = table.concat(values, " "):gsub(" $", "")
  end
  for line in script("--ns -G -F " .. names):gmatch("[^\n]+") do
    -- Without the words for a data source, and what later versions add to a branch.
    theirs[#theirs + 1] = line:gsub("[|N][^:]*|LCK [%w/]+", ""):gsub("|BLK +%S+", "")
      :gsub("(0x%x+/0x%x+/%S+/./%d+)/%S*", "%1"):gsub("%s+", " "):match("^ ?(.-) ?$")
  end
  assert_same_lines(theirs, ours)
  assert_same_chains(script, read.samples)
  return read, names
end

return recordings
