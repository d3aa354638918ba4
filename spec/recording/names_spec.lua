-- Names in a recording come from the recorded build, wherever that is, and from nowhere else.
local core = require "perfbpf.native"
local elf = require "perfbpf.symbols.elf"
local made = require "spec.support.perf_data"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local recordings = require "spec.support.recordings"
local support = require "spec.support"

local function build_id_of(path)
  local file <close> = assert(elf.open(path))
  return file.build_id
end

--- What a profile prints, with `$HOME/copies` as its debug directory.
local function printed(scratch)
  return scratch:lua [[
    print(assert(pb.profile({ file = DATA }, { debug_directories = { HOME .. "/copies" } })))]]
end

local function cached(id, name)
  return ("mkdir -p ~/.debug/.build-id/%s/%s && cat >~/.debug/.build-id/%s/%s/%s")
    :format(id:sub(1, 2), id:sub(3), id:sub(1, 2), id:sub(3), name)
end

describe("a recorded program that has since been replaced", function()
  local function record_and_replace(scratch)
    needs.root()
    local program = scratch.path .. "/shop"
    scratch:run(("mkdir ~/copies; cp %s %s"):format(profiles.PROGRAM, program))
    assert(pb.record("page-faults:u", { command = { program, "faults", "100" } },
      { path = scratch.data, cache = false }))
    scratch:run(("cp %s %s"):format(support.workload("profiled-renamed"), program))
  end

  it("is not named from the file at its path, and a note gives the remedy once", function()
    local scratch <close> = recordings.scratch()
    record_and_replace(scratch)
    local output = printed(scratch)
    assert.is_nil(output:find("touch_"))
    support.contains(output, "[shop]", "is not the build that was recorded, "
      .. build_id_of(profiles.PROGRAM))
    assert.equal(1, select(2, output:gsub("debug_directories", "")))
  end)

  for place, command in pairs {
    ["a copy in a debug directory"] = function() return "cat >~/copies/shop" end,
    ["a copy of its whole path there"] =
      function() return "mkdir -p ~/copies/$HOME; cat >~/copies/$HOME/shop" end,
    ["perf's cache"] = function(id) return cached(id, "elf") end,
    ["its debug file alone"] = function(id)
      needs.program("objcopy")
      local folder = "~/copies/.build-id/" .. id:sub(1, 2)
      return ("mkdir -p %s; objcopy --only-keep-debug %s %s/%s.debug")
        :format(folder, profiles.PROGRAM, folder, id:sub(3))
    end,
  } do
    it("is named from " .. place, function()
      local scratch <close> = recordings.scratch()
      record_and_replace(scratch)
      scratch:run(("(%s) <%s"):format(command(build_id_of(profiles.PROGRAM)), profiles.PROGRAM))
      assert.matches(" 300 +shop +touch_many\n", printed(scratch))
    end)
  end
end)

describe("a profile of a recording", function()
  local ID, TEXT, BASE = ("ab"):rep(20), 0xffffffff81000000, 0x400000

  it("takes nothing from a live process with a recorded pid, nor from a file without an id", function()
    local scratch <close> = recordings.scratch()
    local own, address = core.getpid(), math.tointeger(tonumber(("%p"):format(print)))
    local profile = assert(pb.profile { file = scratch:save(made.file { records = {
      made.mapping { addr = BASE, len = 1 << 20, path = "/bin/sh" },
      made.sample { time = 1, ip = BASE + 0x5000 },
      made.sample { time = 2, tid = own, ip = address },
    } }) })
    assert.is_nil(profile:folded():find("lua"))
    assert.is_true(profile.functions[1].unnamed and profile.functions[2].unnamed)
    support.contains(profile, "/bin/sh: the recording has no build id for it", "--buildid-mmap")
  end)

  it("takes no build id for a deleted file from the one that replaced it, nor one of a path's two", function()
    local scratch <close> = recordings.scratch()
    local path, id = core.real_path(profiles.PROGRAM), build_id_of(profiles.PROGRAM)
    local function problem_with(mapped, ...)
      local listed = {}
      for index, each in ipairs { ... } do
        listed[index] = made.record(0, ("<i4c24c512"):pack(-1, made.bytes_of(each), path))
      end
      return assert(pb.profile { file = scratch:save(made.file {
        features = { [2] = table.concat(listed) },
        records = { made.mapping { addr = 0, len = 1 << 20, path = mapped }, made.sample { time = 1 } },
      }) }).notes[1] or ""
    end
    assert.is_nil(problem_with(path, id, id):find("build id"))
    support.contains(problem_with(path .. " (deleted)", id), "no build id for it")
    support.contains(problem_with(path, ID, id), "no build id for it")
  end)

  it("takes on trust, with a note, the copies of files that have no recorded id", function()
    needs.root()
    needs.program("perf")
    local scratch <close> = recordings.scratch()
    scratch:run(("perf record -q -B -g -c 1 -e page-faults -o %s %s faults 100; mkdir ~/copies")
      :format(scratch.data, profiles.PROGRAM))
    assert.is_nil(printed(scratch):find("touch_many"))
    scratch:run(("cp %s /proc/kallsyms ~/copies"):format(profiles.PROGRAM))
    support.contains(printed(scratch), "touch_many", "taken on trust")
    local function folded(directory)
      return assert(pb.profile({ file = scratch.data }, { debug_directories = { directory } })):folded()
    end
    support.contains(folded(scratch.path .. "/copies"), "faults;touch_many 300", "load_elf_binary")
    support.contains(folded("/"), "faults;touch_many 300")
    assert.is_nil(folded("/"):find("load_elf_binary"))
  end)

  it("does not blame perf's cache for a stripped file", function()
    needs.root()
    needs.program("perf")
    local scratch <close> = recordings.scratch()
    scratch:run(("perf record -q -c 1 -e page-faults -o %s %s faults 100; mkdir ~/copies")
      :format(scratch.data, support.workload("profiled-stripped")))
    support.contains(printed(scratch), "stripped symbols in profiled-stripped; install")
  end)

  it("tells of samples that lie in no mapping", function()
    local scratch <close> = recordings.scratch()
    support.contains(assert(pb.profile { file = scratch:save(made.file { records = made.samples(3) }) }),
      "100.00% of the samples lie in no mapping")
  end)

  it("names the kernel from its cached symbols, though it lay elsewhere, and only so", function()
    local scratch <close> = recordings.scratch()
    local start = TEXT + 0x200000
    scratch:save(made.file { records = {
      made.mapping { pid = -1, addr = start, len = 1 << 24, pgoff = start, path = "[kernel.kallsyms]_text",
        build_id = ID },
      made.sample { time = 1, ip = start + 0x1010, misc = 1 },
    } })
    support.contains(printed(scratch), "[kernel]", "no kallsyms or vmlinux here has the kernel's build id, "
      .. ID)
    scratch:run(("printf '%x T _text\\n%x T their_function\\n%x T _etext\\n' | (%s)")
      :format(TEXT, TEXT + 0x1000, TEXT + 0x2000, cached(ID, "kallsyms")))
    support.contains(printed(scratch), "their_function")
  end)

  it("has the names of the kernel and the vdso that pb.record has cached", function()
    needs.root()
    needs.real_speed()
    local scratch <close> = recordings.scratch()
    local folded = scratch:lua(([[
      assert(pb.record("cpu-clock", { command = { "sh", "-c", "%s clock 50; %s calls 300000" } },
        { path = DATA, stacks = true, frequency = 4000 }))
      io.write(assert(pb.profile { file = DATA }):folded())]])
        :format(profiles.PROGRAM, support.workload("producer")))
    assert.matches("syscall;[^\n]*sys_getpgid", folded)
    -- Only the innermost frame: where ld.so keeps no frame pointers, a false caller can lie in the vdso.
    assert.not_matches(";%[vdso%] %d+\n", folded)
    assert.matches("vdso", scratch:run("ls ~/.debug"))
  end)

  it("names generated code from a perf map in a debug directory", function()
    local scratch <close> = recordings.scratch()
    scratch:save(made.file { records = {
      made.mapping { addr = BASE, len = 4096, path = "//anon" }, made.sample { time = 1, ip = BASE + 8 },
    } })
    support.contains(printed(scratch), "put the JIT's perf-PID.map in one of debug_directories")
    scratch:run(("mkdir ~/copies; echo '%x 100 JS:run' >~/copies/perf-7.map"):format(BASE))
    support.contains(printed(scratch), "JS:run")
  end)

  it("follows a processor's stack of calls", function()
    local scratch <close> = recordings.scratch()
    scratch:run(("mkdir ~/copies; printf '%%s 100 %%s\\n' %x inner %x middle %x outer >~/copies/perf-7.map")
      :format(BASE, BASE + 0x100, BASE + 0x200))
    local attr =
      made.attr { "cycles", more = "callchain|branch_stack", branch_sample_type = "user|call_stack" }
    local calls = made.words(2, BASE + 0x110, BASE, 0, BASE + 0x210, BASE + 0x100, 0)
    local path = scratch:save(made.file { events = { { attr = attr, ids = { 1 } } }, records = {
      made.mapping { addr = BASE, len = 4096, path = "//anon" },
      made.sample { time = 1, ip = BASE + 8, rest = made.words(2, -512, BASE + 8) .. calls },
    } })
    local profile = assert(pb.profile({ file = path }, { debug_directories = { scratch.path .. "/copies" } }))
    assert.matches(";outer;middle;inner 1\n$", profile:folded())
  end)
end)

describe("a tool, given a recording of several events,", function()
  local function save(scratch)
    local events = {}
    for id, name in ipairs { "cs", "page-faults", "major-faults" } do
      events[id] = { attr = made.attr { name, exclude_guest = true }, ids = { id } }
    end
    return { file = scratch:save(made.file { events = events, records = {
      made.sample { time = 1, id = 3 }, made.sample { time = 2, id = 2 }, made.sample { time = 3, id = 2 },
    } }) }
  end

  it("takes the first that has samples, and tells of the others, unless one is named", function()
    local scratch <close> = recordings.scratch()
    local first, named = assert(pb.profile(save(scratch))), assert(pb.profile("major-faults", save(scratch)))
    assert.same({ "page-faults", 2, "major-faults", 1 },
      { first.event, first.samples, named.event, named.samples })
    support.contains(first, "also has samples of major-faults (1)")
    assert.same({ "end", scratch.data }, { first.ended, first.recording.path })
  end)

  it("says what it cannot do with it", function()
    local scratch <close> = recordings.scratch()
    local target = save(scratch)
    support.contains(support.refusal(pb.profile("cycles", target)), "no event", "page-faults")
    support.contains(support.refusal(pb.memory(target)), "have no addr", "perf mem record")
    support.contains(support.refusal(pb.profile(target, { unwind = "dwarf" })), "no copy of the stack")
    support.raises(function() pb.profile(target, { frequency = 99 }) end, "is for a live target")
    support.raises(function() pb.profile { file = target.file, pid = 1 } end, "goes with no 'pid'")
    support.raises(function() pb.stat("cs", target) end, "pb.profile")
  end)
end)
