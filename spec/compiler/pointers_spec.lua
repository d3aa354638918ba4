local core = require "perfbpf.native"
local harness = require "spec.compiler.harness"
local made = require "spec.types.made_btf"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local k, address_of = pb.kernel, harness.address_of
local lua_assert = package.loaded._G.assert -- busted has one of its own

local TWO_POINTERS = ("jjjj"):pack(8, 16, 0, 24)

local function run(fn, ...)
  local compiled <close> = harness.in_kernel(fn)
  return compiled(...)
end

local function refusal(fn)
  local is_loaded, failure = pcall(harness.load, fn)
  assert(not is_loaded and failure.refusal, failure)
  return failure.refusal
end

local function instructions(fn)
  local loaded <close> = harness.load(fn)
  return #loaded.compiled.instructions // 8
end

local function read(path)
  local stream <close> = assert(io.open(path))
  return stream:read("a")
end

--- Opens a file, and gives it with its descriptor.
local function open(path)
  local stream = assert(io.open(path))
  for _, fd in ipairs(core.list_directory("/proc/self/fd")) do
    if support.shell(("readlink /proc/%d/fd/%s"):format(core.getpid(), fd)) == path .. "\n" then
      return stream, tonumber(fd)
    end
  end
end

local function file_at(fd)
  return k.current().files.fdt.fd[fd + 1]
end

describe("the kernel's structs", function()
  local on_note = pb.on_note
  before_each(function()
    needs.bpf()
    needs.btf()
    pb.on_note = function() end
  end)
  after_each(function() pb.on_note = on_note end)

  it("hold what /proc shows", function()
    local fields = {}
    for word in read("/proc/self/stat"):gmatch("%S+") do
      fields[#fields + 1] = tonumber(word) or word
    end
    local name = fields[2]:sub(2, -2)
    local field <close> = harness.in_kernel(function(which)
      local task = k.current()
      local function own_id(of) return of.thread_pid.numbers[task.thread_pid.level + 1].nr end
      return ({ own_id(task), own_id(task.real_parent.group_leader), task.mm.start_code, task.mm.arg_start,
        task.cred.euid.val, task.comm == name })[which]
    end)
    assert.same({ fields[1], fields[4], fields[26], fields[48], core.geteuid(), true },
      { field(1), field(2), field(3), field(4), field(5), field(6) })
  end)

  it("lead to an open file, and to nil for a closed one", function()
    local directory <close> = support.directory()
    support.shell(("printf 12345 >%s/five"):format(directory.path))
    local stream, fd = open(directory.path .. "/five")
    local size <close> = harness.in_kernel(function(n) return file_at(n).f_inode.i_size end)
    local is_open <close> = harness.in_kernel(function(n) return file_at(n) ~= nil end)
    assert.same({ 5, true }, { size(fd), is_open(fd) })
    assert.is_true(run(function() return file_at(fd).f_path.dentry.d_name.name == "five" end))
    stream:close()
    assert.same({ "error", false }, { size(fd), is_open(fd) })
  end)

  it("give no number through a __percpu pointer that BTF does not mark", function()
    local declared = assert(pb.type "struct netns_mib").fields.ip_statistics.type
    needs.that(not declared:find("__percpu"), "BTF without type tags")
    local notes = {}
    pb.on_note = function(note) notes[#notes + 1] = note end
    local function statistics() return k.current().nsproxy.net_ns.mib.ip_statistics end
    local function readers() return k.current().fs.root.mnt.mnt_sb.s_writers.rw_sem[1].read_count end
    assert.is_true(run(function() return statistics() ~= nil and readers() ~= nil end))
    assert.equal("error", run(function() return statistics().mibs[2] end))
    assert.equal("error", run(function() return readers()[1] end))
    support.contains(table.concat(notes), "__percpu")
  end)

  it("are read where a __percpu pointer may also point only after a cast", function()
    needs.that(needs.is_x86(), "x86-64")
    needs.kernel(6, 15)
    local range = assert(require("perfbpf.system.kernel_image").percpu_lookalikes())
    local listed = ("jjj"):pack(range.start - 8, range.start + range.size - 8, range.start + range.size + 8)
    local function plain(list, index) return k.cast("u64 **", list)[index][1] & 0 end
    local function cast(list, index) return k.cast("u64", k.cast("u64 **", list)[index])[1] & 0 end
    local list = address_of(listed)
    assert.same({ 0, "error", 0 }, { run(plain, list, 1), run(plain, list, 2), run(plain, list, 3) })
    assert.equal(0, run(cast, list, 2))
  end)

  it("can be walked in a loop that stays a loop", function()
    local directory <close> = support.directory()
    local deep = directory.path .. ("/ab"):rep(200)
    support.shell("mkdir -p " .. deep)
    local _ <close>, fd = open(deep)
    local function depth()
      local dentry = file_at(fd).f_path.dentry
      for level = 0, 300 do
        if not dentry or dentry.d_name.name ~= "ab" then
          return level
        end
        dentry = dentry.d_parent
      end
    end
    assert.equal(200, run(depth))
    assert.is_true(instructions(depth) < 300)
  end)

  it("can be found from a list's links", function()
    local _ <close> = assert(pb.spawn { "true" })
    local second <close> = assert(pb.spawn { "true" })
    local pid = second.pid
    assert.equal(1, run(function()
      local head, found = k.current().children, 0
      local link = head.next
      for _ = 1, 400 do
        if link == head then
          break
        end
        local ids = k.cast("struct task_struct", link, "sibling").thread_pid
        found, link = found + (ids.numbers[ids.level + 1].nr == pid and 1 or 0), link.next
      end
      return found
    end))
  end)

  it("include those of a module", function()
    local _, status = support.shell("test -e /sys/kernel/btf/loop && test -r /dev/loop3")
    needs.that(status == 0, "the module 'loop', with BTF")
    local _ <close>, fd = open("/dev/loop3")
    assert.equal(3, run(function()
      local disk = k.cast("struct bdev_inode", file_at(fd).f_mapping.host, "vfs_inode").bdev.bd_disk
      return k.cast("struct loop_device", disk.private_data).lo_number
    end))
    assert.equal("loop", require("perfbpf.types.kernel").prototype("lo_ioctl").module)
  end)

  it("give ipairs the pointers of an array, up to the first that is null", function()
    assert.equal(2, run(function(address)
      local count = 0
      for index in ipairs(k.cast("struct file *[4]", address)) do
        count = index
      end
      return count
    end, address_of(TWO_POINTERS)))
  end)

  it("take code in proportion to the fields that are used", function()
    local function holding(count)
      return instructions(function()
        local held, total = {}, 0
        for index = 1, count do
          held[index] = k.current().real_parent.group_leader
        end
        for index = 1, count do
          total = total + (held[index] and held[index].tgid or 0)
        end
        return total
      end)
    end
    assert.is_true(holding(30) < holding(10) * 3.5)
  end)

  it("explain mistakes", function()
    for fn, expected in pairs {
      [function() return k.current().tgdi end] = "task_struct has no field 'tgdi'; did you mean 'tgid'",
      [function() return k.cast("struct sock", 1).skc_num end] = "did you mean '__sk_common.skc_num'",
      [function() return k.cast("struct sokc", 1) end] = "did you mean 'sock'",
      [function() return k.cast(k.arg(1), "struct sock") end] = "a constant type and then an address",
      [function() k.current().pid = 1 end] = "can be read, but not changed",
      [function() return k.current().cred.uid == 0 end] = "kuid_t is no integer; take .val",
      [function() return k.current().cred.uid + 1 end] = "kuid_t is no integer",
      [function() return k.current().stack.x end] = "a pointer to void cannot be indexed",
      [function() return k.current()[k.comm()] end] = "go by constant names",
      [function() return #k.current().files.fdt.fd end] = "is not known",
      [function() return k.current().mm == "x" end] = "cannot be compared with a string",
      [function() return k.current().cred.uid == k.current().cred.euid end] = "compare their fields",
    } do
      support.contains(refusal(fn), "pointers_spec.lua:", expected)
    end
  end)
end)

describe("a struct behind a pointer", function()
  local TEXT, installed, on_note = "hello", nil, pb.on_note

  local function describe_types()
    local file = made.file()
    local int, char = file:int("int", 4, "signed"), file:int("char", 1, "signed")
    local byte, long = file:int("unsigned char", 1), file:int("unsigned long", 8)
    local short, u8 = file:int("short", 2, "signed"), file:add("typedef", "u8", byte)
    local halves = file:array(short, 2)
    local either = file:struct(nil, 4, { { "whole", int, 0 }, { "halves", halves, 0 } }, "union")
    local pair = file:struct("pair", 4, { { "x", short, 0 }, { "y", short, 2 } })
    file:struct("sample", 80, {
      { "next", file:pointer(file:add("forward", "sample")), 0 }, { "text", file:pointer(byte), 8 },
      { false, either, 16 }, { "flag", file:int("_Bool", 1, "bool"), 20 },
      { "low", int, 21, bits = 3 }, { "wide", long, 21, bit = 3, bits = 20 },
      { "name", file:array(char, 4), 24 }, { "octets", file:array(u8, 4), 28 },
      { "pairs", file:array(pair, 2), 32 }, { "state", file:list("enum", "state", 4, { { "OFF", -1 } }), 40 },
      { "ratio", file:add("float", "float", 4), 44 }, { "bytes", file:pointer(u8), 48 },
      { "tagged", file:pointer(file:add("tag", "user", char)), 56 },
      { "counters", file:pointer(file:add("tag", "percpu", int)), 64 }, { "tail", file:array(int, 0), 72 },
    })
    return file
  end

  local function sample(following, text)
    return ("<jj i2i2 B I3 c4 BBBB i2i2i2i2 i4 f jjj i4i4"):pack(following, text, -2, 3, 1, 0xabcde << 3 | 6,
      "abcd", 127, 0, 0, 200, 1, 2, 3, -4, -1, 0.5, text, text, 0, 70, 71)
  end

  local last = sample(0, 0)
  local first = sample(address_of(last), address_of(TEXT))

  local function with_first(fn, ...)
    local function on_sample(address, n) return fn(k.user_cast("struct sample", address), n) end
    return run(on_sample, address_of(first), ...)
  end

  before_each(function()
    installed, pb.on_note = made.install { vmlinux = describe_types() }, function() end
    needs.bpf()
  end)
  after_each(function()
    local _ <close> = installed
    pb.on_note = on_note
  end)

  local function check_all(cases)
    for _, case in ipairs(cases) do
      local line = debug.getinfo(case[1], "S").linedefined
      assert.equal(case[2], with_first(case[1], case.n or 0), "the case at line " .. line)
    end
  end

  it("gives each kind of field its C value", function()
    check_all {
      { function(p) return p.whole end, 0x3fffe }, { function(p) return p.halves[1] end, -2 },
      { function(p) return p.flag end, true }, { function(p) return p.state end, -1 },
      { function(p) return p.low end, -2 }, { function(p) return p.wide end, 0xabcde },
      { function(p) return p.name == "abcd" and #p.name end, 4 },
      { function(p) return p.text == TEXT end, true }, { function(p) return p.bytes[2] end, TEXT:byte(2) },
      { function(p) return p.next.pairs[2].y end, -4 },
    }
  end)

  it("has arrays that count from 1", function()
    local function octet(p, n) return p.octets[n] end
    local function item(p, n) return p.tail[n] end
    check_all {
      { octet, 127, n = 1 }, { octet, 200, n = 4 }, { octet, nil, n = 5 }, { octet, nil, n = 0 },
      { item, 71, n = 2 }, { item, nil, n = 0 }, { function(p) return #p.pairs end, 2 },
      { function(p, n) return p.pairs[n].x end, "error", n = 3 },
      { function(p) return k.user_cast("struct pair", p.pairs)[2].x end, 3 },
      { function(p) return k.user_cast("u8[2]", p.name)[2] end, ("b"):byte() },
      { function(p) return k.user_cast("char", p.text + 3) == "lo" end, true },
      { function(p)
        local total = 0
        for _, pair in ipairs(p.pairs) do total = total + pair.x end
        return total
      end, 4 },
    }
  end)

  it("is nil when the pointer is null, whatever asks", function()
    check_all {
      { function(p) return p.next.next == nil and nil ~= p.next end, true },
      { function(p) return not p.next.next and not not p.next end, true },
      { function(p) return p.next.next and 1 or 0 end, 0 },
      { function(p) return (p.next.next or p) == p end, true },
      { function(p) return p.next == p end, false }, { function(p) return p.next.next == false end, false },
      { function(p) return type(p.next.next) == "nil" and type(p.next) == "table" end, true },
      { function(p) return #{ p, p.next, p.next.next } end, 2 },
      { function(p)
        local count = 0
        for _ in pairs { a = p.next.next, b = p.next } do count = count + 1 end
        for _ in ipairs { p, p.next.next, p } do count = count + 10 end
        return count
      end, 11 },
      { function(p) return p.next.text end, nil },
      { function(p) return k.user_cast("struct pair", p.next.next, "y") == nil end, true },
      { function(p) return p.next.next.whole end, "error" },
      { function(p) return p.next.next.pairs and 1 end, "error" },
      { function(p) return p.next.next + 1 end, "error" },
      { function(p) return lua_assert(p.next.next) and 1 end, "error" },
    }
  end)

  it("is read from the memory that it is in, or not at all", function()
    local function through_kernel(fn)
      return run(function(address) return fn(k.cast("struct sample", address)) end, address_of(first))
    end
    assert.equal(-1, through_kernel(function(p) return p.state end))
    assert.is_true(through_kernel(function(p) return p.name == "abcd" and p.tagged == TEXT end))
    assert.equal(-1, through_kernel(function(p) return k.cast("struct sample", p.next).state end))
    assert.is_true(through_kernel(function(p) return k.user_string(p.text) == TEXT end))
    local argv = ("jj"):pack(address_of(TEXT), 0)
    assert.is_true(run(function(address)
      local list = k.cast("char **", address)
      return list[1] == TEXT and list[2] == nil
    end, address_of(argv)))
    assert.equal("error", through_kernel(function(p) return p.next.state end)) -- it may be another process's
    assert.equal("error", through_kernel(function(p) return #p.text end))
    assert.equal("error", run(function(address) return k.cast("int", address)[1] end, 8))
    assert.equal("error", run(function(address) return #k.cast("char", address) end, 8))
    support.contains(refusal(function() return k.cast("struct sample", k.arg(1)).counters[1] end), "__percpu")
    support.contains(refusal(function() return k.cast("struct sample", k.arg(1)).ratio end), "no floats")
  end)

  it("goes into maps as an address, or as its bytes", function()
    local KEY = { { "next", "u64" }, { "after", "u64" }, { "octets", "byte[4]" }, { "text", "char[8]" } }
    local seen <close> = assert(pb.map { type = "hash", key = KEY, value = "u64", max_entries = 2 })
    with_first(function(p)
      seen:add({ next = p.next, after = p.next.next, octets = p.octets, text = p.text }, 1)
    end)
    assert.equal(1, seen:get { next = address_of(last), after = 0, octets = "\127\0\0\200", text = TEXT })
    local function too_long() seen:add({ octets = k.cast("struct sample", 1).pairs }, 1) end
    support.contains(refusal(too_long), "byte[8]")
  end)

  it("names the line and the cause of a run that it ends", function()
    local function too_far() return k.user_cast("struct sample", k.arg(1)).next.next.low end
    local loaded <close>, line = harness.load(too_far), debug.getinfo(too_far, "S").linedefined
    local notes = {}
    pb.on_note = function(note) notes[#notes + 1] = note end
    loaded(address_of(first))
    assert.equal(1, loaded.stats().errors)
    support.contains(table.concat(notes), "pointers_spec.lua:" .. line, "a null pointer to struct sample")
  end)
end)
