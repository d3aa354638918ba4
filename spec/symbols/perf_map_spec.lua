local core = require "perfbpf.native"
local file = require "perfbpf.system.file"
local namer = require "perfbpf.symbols.namer"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local perf_map = require "perfbpf.symbols.perf_map"
local property = require "spec.support.property"
local support = require "spec.support"

local PROGRAM = support.workload("jitted")
local OWN_MAP = ("/tmp/perf-%d.map"):format(core.getpid())
local REUSED = "may be named after other generated code"

local function append(text)
  local stream <close> = assert(io.open(OWN_MAP, "a"))
  stream:write(text)
end

local function index_of(text)
  local index = core.perf_map_index()
  index:add(text)
  return index
end

--- A step that gives a slot a name.
local function line(slot, name, redirection)
  return ("echo '%x 100 %s' %s"):format(0x20000000 + slot * 0x100, name, redirection or ">>$MAP")
end

--- Runs the steps under `tool`, after an optional prefix. Gives its result.
local function run(tool, steps)
  needs.root()
  local dir <close> = support.directory()
  local command = steps.prefix or {}
  table.move({ PROGRAM, core.getpid() }, 1, 2, #command + 1, command)
  for index, step in ipairs(steps) do
    command[#command + 1] = step
    if not steps.prefix and (index == 1 or step == "fork") then
      command[#command + 1] = ("echo $MAP >>%s/maps"):format(dir.path)
    end
  end
  local result, message = tool("page-faults:u", { command = command }, steps.options)
  for path in (file.read(dir.path .. "/maps") or ""):gmatch("[^\n]+") do
    os.remove(path)
  end
  return assert(result, message)
end

--- Gives the samples of each name in generated code, and the notes.
local function profile(steps)
  local result, samples = run(pb.profile, steps), {}
  for _, entry in ipairs(result.functions) do
    samples[entry.name] = entry.kind == "jit" and entry.self > 0 and entry.self or nil
  end
  return samples, table.concat(result.notes, "\n")
end

describe("a perf map's lines", function()
  it("are read as each JIT writes them", function()
    local index = index_of("\u{feff}1000 10 JS:*run a.js:1:2\r\n"
      .. "0x0000000000002000 0x0000000000000010 long Spin.spin(long, int)\n\nnonsense\n3000 0 empty\n"
      .. "\0\0 00003000\t0X1A\tpy::f:/a b.py \t\n4000 10\nfffffffffffffff0 100 top\n5000 10 half")
    assert.same({ "JS:*run a.js:1:2", "long Spin.spin(long, int)", "py::f:/a b.py" },
      { index:at(0x100f), index:at(0x2000), (index:at(0x3019)) })
    for _, address in ipairs { 0, 0xfff, 0x1010, 0x301a, 0x4000, 0x5000 } do
      assert.is_nil((index:at(address)))
    end
  end)

  it("name an address by the newest that covers it, however they overlap", function()
    property.check(60, function()
      local entries, lines = {}, {}
      for number = 1, math.random(200) do
        entries[number] = { math.random(1 << 14), math.random(1 << math.random(13)), "f" .. math.random(3) }
        lines[number] = ("%x %x %s\n"):format(table.unpack(entries[number]))
      end
      return table.concat(lines), entries
    end, function(text, entries)
      local index = index_of(text)
      for _ = 1, 50 do
        local address, since = math.random(1 << 14), math.random(0, #entries)
        local name, start, has_changed
        for number, entry in ipairs(entries) do
          if address >= entry[1] and address < entry[1] + entry[2] then
            has_changed = has_changed or number > since and name ~= nil and name ~= entry[3]
            name, start = entry[3], entry[1]
          end
        end
        local found = { index:at(address, since) }
        assert(found[1] == name and found[2] == start and found[3] == has_changed)
      end
    end)
  end)

  it("give the same names when those that say nothing new are left out", function()
    property.check(60, function()
      local kinds, lines = {}, {}
      for number = 1, math.random(20) do
        local start, size = math.random(1 << 14), math.random(1 << math.random(13))
        kinds[number] = ("%x %x f%d\n"):format(start, size, number)
      end
      for number = 1, 100 do
        lines[number] = kinds[math.random(#kinds)]
      end
      return table.concat(lines)
    end, function(text)
      local all, news = index_of(text), core.perf_map_index()
      news:add(text, true)
      assert(news:count() < all:count())
      for address = 0, 1 << 15, 37 do
        assert((all:at(address)) == (news:at(address)))
      end
    end)
  end)
end)

describe("a perf map's file", function()
  local FILLER = ("9000 10 filler\n"):rep(10000)

  local function open()
    local map = perf_map.new(core.getpid())
    return map, setmetatable({}, { __close = function() map:close() os.remove(OWN_MAP) end })
  end

  it("is followed when it is appended to, rewritten, truncated, replaced and deleted", function()
    local map, _ <close> = open()
    assert.is_nil((map:at(0x1000)))
    append("1000 10 fir")
    assert.is_nil((map:at(0x1000)))
    append("st\n")
    assert.equal("first", (map:at(0x1000)))
    for _, name in ipairs { "again", "a", "a longer one" } do
      assert(file.write(OWN_MAP, ("1000 10 %s\n"):format(name)))
      assert.equal(name, (map:at(0x1000)))
    end
    assert(file.write(OWN_MAP .. ".new", "1000 10 put in place\n"))
    assert(os.rename(OWN_MAP .. ".new", OWN_MAP))
    assert.equal("put in place", (map:at(0x1000)))
    append("2000 10 _RNvC3app4last\n")
    os.remove(OWN_MAP)
    assert.equal("app::last", (map:at(0x2000)))
  end)

  it("is refused by pb.symbols, with a note, when it is stale", function()
    needs.root()
    local child <close> = assert(pb.spawn { PROGRAM, core.getpid() })
    local path = ("/tmp/perf-%d.map"):format(child.pid)
    finally(function() os.remove(path) end)
    support.shell(("MAP=%s; %s; touch -d 2001-01-01 $MAP"):format(path, line(0, "wrong")))
    local symbols <close> = assert(pb.symbols(child))
    assert(child:wait())
    assert.same({ nil, 0, "[jit]" }, { symbols:resolve(0x20000000) })
    support.contains(symbols.notes[1], "is older than the process")
  end)

  it("is read again when only its middle has changed", function()
    local map, _ <close> = open()
    for _, name in ipairs { "one", "two" } do
      assert(file.write(OWN_MAP, FILLER .. "1000 10 " .. name .. "\n" .. FILLER))
      assert.equal(name, (map:at(0x1000)))
      core.wait({}, 20000000) -- a tick of the clock that stamps files
    end
  end)

  it("takes no more memory each time that it is written anew", function()
    local map, _ <close> = open()
    local lines, sizes = {}, {}
    for number = 1, 5000 do
      lines[number] = ("%x 10 function number %d\n"):format(0x10000 + number * 16, number)
    end
    for round = 1, 20 do
      assert(file.write(OWN_MAP, ("1000 10 %s\n"):format(("x"):rep(round)) .. table.concat(lines)))
      assert.equal(("x"):rep(round), (map:at(0x1000)))
      collectgarbage()
      sizes[round] = collectgarbage("count")
    end
    assert.equal(5020, map.index:count())
    assert.is_true(sizes[20] - sizes[2] < #table.concat(lines) / 1024)
  end)

  it("is not read again as it grows", function()
    local function bytes_read()
      return tonumber(file.read("/proc/thread-self/io"):match("rchar: (%d+)"))
    end
    needs.that(file.read("/proc/thread-self/io"), "a kernel that counts what tasks read")
    local map, _ <close> = open()
    local LARGE, before = FILLER:rep(40), bytes_read()
    append(LARGE)
    for number = 1, 50 do
      append(("%x 10 f%d\n"):format(number * 16, number))
      assert.equal("f" .. number, (map:at(number * 16)))
    end
    assert.equal(400050, map.index:count())
    assert.is_true(bytes_read() - before < 2 * #LARGE)
  end)
end)

describe("a profile of generated code", function()
  it("names each sample after the code that was at its address at the time", function()
    local samples, notes = profile {
      line(0, "first"), line(1, "other"), "0:300", "1:10", "settle", line(0, "second"), "settle", "0:200",
      "1:10", "settle", "echo '1fffff80 100 third' >>$MAP", "settle", "0:100",
    }
    assert.same({ first = 300, second = 200, third = 100, other = 20 }, samples)
    assert.is_nil(notes:find(REUSED), notes)
  end)

  it("adds no stacks for code that comes back to an address", function()
    local names = namer.new()
    local _ <close> = setmetatable({}, { __close = function() names:close() os.remove(OWN_MAP) end })
    local process, distinct, count = names.processes:get(core.getpid()), {}, 0
    names.processes:map(process, { start = 0x1000, size = 0x1000, offset = 0, name = "", is_code = true })
    append("1000 10 f0\n")
    for round = 1, 200 do
      append(("1000 10 f%d\n"):format(round % 2))
      names:refresh(true)
      local location = assert(names:user_location(process, 0x1000))
      assert.equal("f" .. round % 2, location.frame.name)
      count = count + (distinct[location] and 0 or 1)
      distinct[location] = true
    end
    assert.is_true(count <= 4)
  end)

  it("names the samples of pb.memory by their time too", function()
    local samples = {}
    local steps = { line(0, "first"), "0:300", "settle", line(0, "second"), "0:200" }
    for _, row in ipairs(assert(run(pb.memory, steps):rows("function"))) do
      samples[row.name] = row.samples
    end
    assert.same({ 300, 200 }, { samples.first, samples.second })
  end)

  it("says so when it cannot tell which code was there", function()
    local samples, notes = profile {
      "0:300", "1:100", "printf '20000000 100 first\\n20000000 100 second\\n20000100 100 other\\n' >$MAP",
    }
    assert.same({ second = 300, other = 100 }, samples)
    support.contains(notes, REUSED)
  end)

  it("follows a map that is written anew, which leaves open when the code changed", function()
    local samples, notes = profile {
      line(0, "one"), "0:300", "settle", line(0, "two", ">$MAP"), "settle", "0:200",
    }
    assert.same({ one = 300, two = 200 }, samples)
    support.contains(notes, REUSED)
  end)

  it("takes a last line without its newline, with a note", function()
    local samples, notes = profile { "0:300", "printf '20000000 100 unfinis' >$MAP" }
    assert.same({ unfinis = 300 }, samples)
    support.contains(notes, "may be cut short")
  end)

  it("keeps the names of a map that is deleted", function()
    assert.same({ a = 30, b = 20 },
      (profile { line(0, "a"), "0:30", "settle", line(1, "b"), "1:20", "rm $MAP" }))
  end)

  it("names what a child inherited from its parent's map, and the rest from its own", function()
    -- On arm64 a child also faults on the page of code itself, which slot 2 is there to take.
    local samples = profile {
      line(0, "inherited"), line(1, "lost"), "fork", line(1, "own"), "2:1", "0:300", "1:200",
    }
    assert.same({ 300, 200 }, { samples.inherited, samples.own })
  end)

  it("unwinds through Python's trampolines", function()
    needs.libdw()
    local result = run(pb.profile, { line(16, "py::f"), "python", options = { unwind = "dwarf" } })
    support.contains(result:folded(), ";main;interpret;py::f;evaluate 100\n")
  end)

  it("finds a map that is written at exit in other namespaces", function()
    local script = 'exec 3<"$0"; mount -t tmpfs none /tmp; exec /proc/self/fd/3 "$@"'
    assert.same({ inner = 300 }, (profile {
      prefix = { "unshare", "-mpf", "sh", "-c", script },
      "0:300", "settle", "test $MAP = /tmp/perf-1.map", line(0, "inner"),
    }))
  end)

  for problem, command in pairs {
    ["is older than the process"] = "touch -d 2001-01-01 $MAP.new",
    ["belongs to user 1"] = "chown 1 $MAP.new",
    ["is not a regular file"] = "rm $MAP.new; mkfifo $MAP.new",
    ["does not list it"] = ": >$MAP.new",
    ["is larger than 1 GiB"] = "truncate -s 1T $MAP.new",
  } do
    it("takes no name from a map that " .. problem, function()
      local samples, notes = profile {
        line(0, "wrong", ">$MAP.new"), command, "mv $MAP.new $MAP", "0:300",
        problem:find("user") and "settle" or nil, -- only a live process has a user
      }
      assert.same({ ["[jit]"] = 300 }, samples)
      support.contains(notes, problem)
    end)
  end

  it("names the flags for Node, Java and Python when there is no map", function()
    support.contains(select(2, profile { "0:300" }), "--perf-basic-prof", "-XX:+DumpPerfMapAtExit", "-X perf")
  end)
end)
