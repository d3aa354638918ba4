local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local events = require "spec.event.support"
local glob = require "perfbpf.event.glob"
local matches = require "perfbpf.event.sites.matches"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local returning = require "spec.support.returning"
local support = require "spec.support"

local PATH = support.workload("globbed")
local IN_FILE = "uprobe:" .. PATH .. ":"

local function classes()
  return needs.workload("globbed_classes", "g++")
end

local function last_part(name)
  return name:match("^%a+:/[^:]*:(.*)$") or name:match("^%a+:libc:(.*)$") or name
end

local function names(given)
  local list = {}
  for index, spec in ipairs(assert(event.parse(given))) do
    list[index] = last_part(spec.name)
  end
  return list
end

--- The counts of a command that has to succeed, by function, and the notes.
local function count(given, command)
  local child <close> = assert(pb.spawn(command))
  local set <close> = assert(pb.open(given, child))
  assert(child:wait())
  local counts = {}
  for name, value in pairs(set:read()) do
    counts[last_part(name)] = value
  end
  return counts, set.notes
end

describe("a pattern of symbols", function()
  for pattern, outcomes in pairs {
    ["get?id*"] = { getpid = true, getuid32 = true, getppid = false, GETPID = false },
    ["a_[b-d]"] = { a_c = true, ["a-c"] = false, a_C = false, ["a_[b-d]"] = true },
    ["main.(*T).*"] = { ["main.(*T).Get"] = true, ["main.(*OtherT).Get"] = false },
    ["main.(*).Get"] = { ["main.(*T).Get"] = true },
    ["op\\**"] = { ["op*="] = true, ["op+"] = false },
  } do
    it("reads " .. pattern, function()
      for name, outcome in pairs(outcomes) do
        assert.equal(outcome, glob.compile_symbol(pattern)(name), name)
        assert.is_true(not outcome or name:find(glob.longest_text(pattern), 1, true) ~= nil, name)
      end
    end)
  end
end)

describe("a glob of uprobes", function()
  needs.in_each_test(function() needs.pmu("uprobe") end)

  it("counts each function once, and leaves data and pieces alone", function()
    probing.needs_uprobes()
    assert.same({
      parse_header = 3, parse_body = 5, parse_never = 0, parse_chosen = 7, parse_leaving = 1,
      ["parse_number.isra.0"] = 2,
    }, (count(IN_FILE .. "parse*", { PATH })))
  end)

  it("names its matches in full, and marks them", function()
    local spec = assert(event.parse(IN_FILE .. "parse_h*"))[1]
    assert.same({ IN_FILE .. "parse_header", IN_FILE .. "parse_header", IN_FILE .. "parse_h*" },
      { spec.name, spec.probe_name, spec.glob })
    assert.same({ "parse_number.isra.0" }, names(IN_FILE .. "*_number"))
    assert.same({ "parse_body_alias" }, names(IN_FILE .. "*_alias"))
  end)

  it("drops what the list has already, but keeps aliases that are named outright", function()
    assert.same({ "parse_body", "parse_header" }, names { IN_FILE .. "parse_b*", IN_FILE .. "parse_[bh]*" })
    assert.same({ "parse_body_alias" }, names { IN_FILE .. "parse_b*", IN_FILE .. "parse_body_alias" })
    assert.equal(2, #names { IN_FILE .. "parse_body", IN_FILE .. "parse_body_alias" })
    assert.equal(2, #names { IN_FILE .. "parse_h*", "uretprobe:" .. PATH .. ":parse_h*" })
  end)

  it("gives the C library's functions the names that programs call", function()
    assert.same({ "getpgid", "getppid" }, names "uprobe:libc:*getpgid,uprobe:libc:*getppid")
    local versions = names "uprobe:libc:getpi?@GLIBC_*"
    assert.equal(1, #versions)
    assert.matches("^getpid@GLIBC_[%d.]+$", versions[1])
    assert.same({ "writev@plt" }, names(IN_FILE .. "write?@plt"))
  end)

  it("matches C++ and Rust names as they are read", function()
    assert.same({ "app::Parser::feed", "app::finish" }, names(IN_FILE .. "app::*"))
    probing.needs_uprobes()
    assert.same({ ["shape::Vector::scale"] = 4, ["int shape::scale_all<int>"] = 5 },
      (count("uprobe:" .. classes() .. ":shape::*scale*", { classes() })))
    assert.same({ "shape::Vector::scale(char const*)" }, names("uprobe:" .. classes() .. ":*scale(char*)"))
  end)

  it("is no glob if a function or a file has that very name", function()
    local prefix = "uprobe:" .. classes() .. ":shape::Vector::"
    local list = assert(event.parse(prefix .. "operator*"))
    assert.same({ 1, 1 }, { #list, #list[1].variants })
    assert.is_nil(list[1].glob)
    assert.equal(2, #names(prefix .. "operator**"))
    assert.is_nil(assert(event.parse_one(prefix .. "scale(char const *)")).glob)
    local directory <close> = support.directory()
    local odd = directory.path .. "/a*[b]?"
    support.shell(("cp %s %s"):format(PATH, support.quote(odd)))
    assert.is_nil(assert(event.parse_one("uprobe:" .. odd .. ":parse_header")).glob)
    assert.same({ "parse_header" }, names("uprobe:" .. odd .. ":parse_h*"))
  end)

  it("matches Go's functions without their wrappers, stripped or not", function()
    for _, path in ipairs { returning.growing(), returning.growing() .. "-stripped" } do
      local prefix = "uprobe:" .. path .. ":"
      assert.same({ "main.add", "main.big", "main.use" }, names(prefix .. "main.???"))
      for _, spec in ipairs(assert(event.parse(prefix .. "runtime.asmcgocal?," .. prefix .. "main.bi?"))) do
        assert.equal(assert(event.parse_one(spec.name)).attr.probe_offset, spec.attr.probe_offset)
      end
      support.refusal(event.parse(prefix .. "go[:.]buildid*"))
    end
  end)

  it("leaves out a site that the kernel refuses", function()
    probing.needs_uprobes()
    local child <close> = probing.stopped("0 stop", PATH) -- the kernel looks only at code that is mapped
    local set <close> = assert(pb.open(IN_FILE .. "odd_*", child))
    probing.finish(child)
    assert.same({ IN_FILE .. "odd_plain" }, set.names)
    assert.equal(8, set:values())
    support.contains(set.notes[1], "leaves out", "odd_refused")
  end)

  it("is refused with near names, or past its limit", function()
    local message, code = support.refusal(event.parse(IN_FILE .. "prase*"))
    support.contains(message, "no function of " .. PATH .. " matches 'prase*'", "did you mean", "'parse*'")
    assert.equal(errno.ENOENT, code)
    support.contains(support.refusal(event.parse(IN_FILE .. "PARSE_HEAD*")), "did you mean 'parse_header'")
    local limit = matches.MOST_SITES
    finally(function() matches.MOST_SITES = limit end)
    matches.MOST_SITES = 5
    message, code = support.refusal(event.parse(IN_FILE .. "parse*"))
    support.contains(message, "at least 6 sites", "may have 5")
    assert.equal(errno.E2BIG, code)
  end)
end)

describe("a glob of return probes", function()
  needs.in_each_test(returning.needs_probes)

  it("leaves out, with one note, the functions that it would break", function()
    local list = assert(event.parse "uretprobe:libc:*et[jp][mi]?")
    local kept = table.concat(events.column(list, "name"), " ")
    assert.equal("uretprobe:libc:getpid", (kept:gsub(" uretprobe:libc:pidfd_getpid$", ""))) -- from glibc 2.39
    assert.equal(1, #list[1].fallbacks)
    support.contains(list[1].fallbacks[1], "leaves out", "_setjmp, setjmp", "saves its return address")
    support.contains(support.refusal(event.parse "uretprobe:libc:*setjmp"), "none of its matches", "_setjmp")
    support.contains(support.refusal(pb.open(list[1].glob, "self", { strict = true })), "strict", "_setjmp")
  end)

  it("leaves out what an exception would crash in", function()
    local counts, notes = count("uretprobe:" .. classes() .. ":risky_*", { classes() })
    assert.same({ risky_throw = 3 }, counts)
    support.contains(notes[1], "leaves out risky_jump", "exception")
  end)
end)

describe("a glob of USDT probes", function()
  local PREFIX = "usdt:" .. PATH .. ":"
  needs.in_each_test(probing.needs_uprobes)

  it("matches names, or providers and names", function()
    assert.same({ ["app:query__start"] = 2, ["app:query__done"] = 1, ["other:query__done"] = 1 },
      (count(PREFIX .. "*", { PATH })))
    assert.same({ "app:query__done", "app:query__start" }, names(PREFIX .. "app:*"))
    assert.same({ "app:query__done", "other:query__done" }, names(PREFIX .. "query-[c-e]*"))
    support.contains(support.refusal(event.parse(PREFIX .. "qeury*")), "did you mean 'query*'")
  end)
end)

describe("a glob of kprobes", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.pmu("kprobe")
  end)

  it("counts each function, on entry and on return", function()
    local counts = count("kprobe:vfs_write*,kretprobe:vfs_write*", { PATH, "20" })
    for _, kind in ipairs { "kprobe", "kretprobe" } do
      assert.same({ 20, 40 }, { counts[kind .. ":vfs_write"], counts[kind .. ":vfs_writev"] })
    end
  end)

  it("takes a function that ftrace lists under another of its names", function()
    local counts = count("kprobe:__[ax]*64_sys_getppi?", probing.command("call 25"))
    assert.equal(25, select(2, next(counts)))
  end)

  it("leaves out what the kernel forbids, with a note", function()
    needs.that(needs.is_x86(), "x86-64")
    local list = assert(event.parse "kprobe:do_s[y]s[c_][ao][lp][le]*")
    assert.is_true(#list > 0)
    for _, spec in ipairs(list) do
      assert.matches("^kprobe:do_sys_open", spec.name)
    end
    support.contains(list[1].fallbacks[1], "leaves out do_syscall_64", "allows no probe")
    assert.equal(errno.E2BIG, select(2, support.refusal(event.parse "kprobe:*")))
  end)

  it("probes each of the functions that share a name, and those of a module", function()
    local shared = assert(event.parse "kprobe:type_sho?")[1]
    assert.is_true(#shared.variants > 1)
    local counts = count("kprobe:type_sho?", { "cat", "/sys/class/net/lo/type" })
    assert.same({ ["kprobe:type_show"] = 1 }, counts)
    needs.that(io.open("/sys/module/loop/initstate"), "the module loop")
    assert.same({ ["kprobe:loop:lo_ioctl"] = 0 }, (count("kprobe:loop:lo_ioct?", { PATH })))
  end)
end)

describe("a glob of system calls", function()
  it("reads its ids only when they are asked for", function()
    needs.tracepoints()
    local list = assert(event.parse({ "syscalls:sys_enter_getp*id" }, { defers_ids = true }))
    assert.same({ true, 0 }, { list[2].lacks_id, list[2].attr.config })
    assert(event.read_ids(list))
    for _, spec in ipairs(list) do
      assert.equal(pb.attr(spec.name), spec.variants[1].attr)
      assert.is_true(rawequal(spec.attr, spec.variants[1].attr))
    end
  end)
end)
