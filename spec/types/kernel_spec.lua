local c = require "perfbpf.types.c"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local kernel = require "perfbpf.types.kernel"
local made = require "spec.types.made_btf"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local function sorted(list)
  table.sort(list)
  return list
end

describe("the running kernel's types", function()
  it("have the offsets and the ids that bpftool shows", function()
    needs.btf()
    needs.program("bpftool")
    local dump = support.shell([[bpftool btf dump file /sys/kernel/btf/vmlinux |
      awk '/^\[/ { on = /STRUCT .(task_struct|sock|tcp_sock|request). |FUNC .vfs_read. / } on']])
    local compared = 0
    for _, name in ipairs { "task_struct", "sock", "tcp_sock", "request" } do
      local layout = assert(pb.type("struct " .. name))
      local size, members = dump:match("STRUCT '" .. name .. "' size=(%d+)([^[]*)")
      assert.equal(tonumber(size), layout.size)
      for member, bit, rest in members:gmatch("'([%w_]+)' type_id=%d+ bits_offset=(%d+)([^\n]*)") do
        local field = layout.fields[member]
        assert.equal(tonumber(bit), field.offset * 8 + (field.bit_offset or 0))
        assert.equal(tonumber(rest:match("bitfield_size=(%d+)") or ""), field.bit_size)
        compared = compared + 1
      end
    end
    assert.is_true(compared > 300)
    assert.equal(tonumber(dump:match("%[(%d+)%] FUNC 'vfs_read'")), kernel.prototype("vfs_read").id)
  end)

  it("give prototypes, enums and names", function()
    needs.btf()
    assert.equal("ssize_t vfs_read(struct file *file, char *buf, size_t count, loff_t *pos)",
      (c.spell_prototype(assert(kernel.prototype("vfs_read"))):gsub("__user ", "")))
    assert.same({ "vfs_write" }, { next(assert(kernel.prototypes { "vfs_write", "no_such" })), nil })
    local wakeup = assert(kernel.tracepoint("sched_wakeup"))
    assert.same({ 1, "struct task_struct *" }, { #wakeup.parameters, c.spell(wakeup.parameters[1].type) })
    assert.equal(10, kernel.enum("TCP_ESTABLISHED").values.TCP_LISTEN)
    assert.equal(1, pb.type("enum pid_type").values.PIDTYPE_TGID)
    assert.same({ "sched_wakeup", "sched_wakeup_new" }, sorted(kernel.names("tracepoint", "sched_wakeup")))
  end)

  it("print as layouts", function()
    needs.btf()
    assert.equal("struct list_head: 16 bytes\noffset  size  field\n     0     8  struct list_head *next\n"
      .. "     8     8  struct list_head *prev", tostring(pb.type "struct list_head"))
    assert.equal("pid_t = int: 4 bytes", tostring(pb.type "pid_t"))
    support.contains(pb.type "struct iphdr", "0.4", "__u8 version:4")
    support.contains(pb.type "enum pid_type", "1  PIDTYPE_TGID")
  end)

  it("are suggested when misspelt", function()
    needs.btf()
    support.contains(support.refusal(pb.type "struct task_strcut"), "did you mean 'task_struct'")
    support.contains(support.refusal(pb.type "sock"), "did you mean 'struct sock'")
    support.raises(function() pb.type "struct sock[" end, "cannot read this as a type")
    support.raises(function() pb.type(7) end, "pb.type: name")
  end)
end)

describe("a program's types", function()
  it("have layouts too", function()
    needs.libdw()
    local path = support.workload("passing")
    local layout = assert(pb.type("struct pair", path))
    assert.same({ 16, 8, "const char *" }, { layout.size, layout.fields.name.offset, layout.fields[3].type })
    support.contains(support.refusal(pb.type("struct piar", path)), "pair")
  end)

  it("are in the file that a probe would take its name for", function()
    needs.libdw()
    local directory, name = core.real_path(support.workload("passing")):match("^(.*)/(.*)$")
    local script = ('print(require("perfbpf").type("struct pair", %q).size)'):format(name)
    assert.equal("16\n", (support.lua(script, ("PATH=%s:$PATH"):format(directory))))
    local _, in_probe = pb.list "uprobe:no-such-program:*"
    support.contains(in_probe, (support.refusal(pb.type("struct pair", "no-such-program"))))
  end)
end)

describe("BTF", function()
  local function with_modules()
    local base = made.file()
    local int = base:int("int", 4, "signed")
    local shared = base:struct("shared", 4, { { "n", int, 0 } })
    base:struct("holder", 8, { { "device", base:pointer(base:add("forward", "device")), 0 } })
    local first, second = made.file(base), made.file(base)
    local device = first:struct("device", 8, { { "n", int, 0 }, { "inner", shared, 4 } })
    local opens = first:add("func", "device_open",
      first:list("prototype", nil, int, { { "device", first:pointer(device) }, { false, 0 } }))
    first:struct("twin", 4, { { "a", int, 0 } })
    second:struct("twin", 8, { { "b", int, 4 } })
    second:list("enum", nil, 4, { { "DOWN", -1 }, { "UP", 1 } })
    local callback = second:list("prototype", nil, 0, { { false, second:pointer(0) }, { false, int } })
    second:add("typedef", "btf_trace_tick", second:pointer(callback))
    second:add("func", "__traceiter_tick",
      second:list("prototype", nil, int, { { "__data", second:pointer(0) }, { "count", int } }))
    return made.install { vmlinux = base, first = first, second = second }, opens
  end

  it("of modules continues the kernel's", function()
    local _ <close>, opens = with_modules()
    local device = assert(kernel.type("struct device"))
    assert.equal("n", device.fields[1].name)
    assert.equal(kernel.type("struct shared"), device.fields[2].type)
    assert.equal(8, c.defined(kernel.type("struct holder").fields[1].type.target()).size)
    local prototype = assert(kernel.prototype("device_open"))
    assert.same({ "int device_open(struct device *device, ...)", "first", opens },
      { c.spell_prototype(prototype), prototype.module, prototype.id })
    support.refusal(kernel.prototype("device_open", "second"))
    assert.equal("void tick(int count)", c.spell_prototype(assert(kernel.tracepoint("tick"))))
    assert.same({ DOWN = -1, UP = 1 }, kernel.enum("UP").values)
    assert.same({ "device", "holder", "shared", "twin" }, sorted(kernel.names("struct")))
  end)

  it("never guesses between two types of one name", function()
    local _ <close> = with_modules()
    support.raises(function() pb.type "struct twin" end, "has 2 of 'struct twin'", "'struct twin#2'")
    assert.same({ 4, 8 }, { pb.type("struct twin#1").size, pb.type("struct twin#2").size })
    support.raises(function() pb.type "struct twin#3" end, "has 2 of")
  end)

  it("is asked for, where the kernel has none", function()
    local _ <close> = made.install {}
    local message, code = support.refusal(pb.type "struct sock")
    support.contains(message, "CONFIG_DEBUG_INFO_BTF=y")
    assert.equal(errno.ENOENT, code)
  end)

  it("with a kind of the future is not taken for complete", function()
    local base = made.file()
    base:struct("early", 0, {})
    base:add(31, "novel")
    base:struct("late", 0, {})
    local _ <close> = made.install { vmlinux = base }
    assert.equal(0, pb.type("struct early").size)
    support.contains(support.refusal(pb.type "struct late"), "needs a newer perfbpf")
  end)

  it("is refused when a section lies outside the file", function()
    local file = made.file()
    file:struct("a", 4, { { "n", file:int("int", 4, "signed"), 0 } })
    local bytes = file:bytes()
    local directory <close> = support.directory()
    local function open(contents)
      assert(io.open(directory.path .. "/btf", "wb")):write(contents):close()
      return core.btf_file(directory.path .. "/btf")
    end
    assert(open(bytes)):close()
    for length = 0, #bytes - 1 do
      assert.equal(errno.EILSEQ, select(3, open(bytes:sub(1, length))))
    end
    for start = 5, 21, 4 do
      assert.is_nil((open(bytes:sub(1, start - 1) .. "\xfc\xff\xff\xff" .. bytes:sub(start + 4))))
    end
  end)

  it("that contains itself still prints", function()
    local base = made.file()
    base:add("typedef", "endless", base:pointer(1))
    base:struct("nest", 8, { { false, 3, 0 }, { false, 3, 0 }, { "p", 1, 0 } })
    local _ <close> = made.install { vmlinux = base }
    support.contains(pb.type "endless", "... *")
    assert.equal(0, pb.type("struct nest").fields.p.offset)
  end)
end)

describe("C's spelling", function()
  local INT = c.parse("int", error)
  local function pointer(target)
    return c.pointer(function() return target end)
  end

  it("puts each part of a declaration in its place", function()
    local handler = pointer(c.callable { parameters = { { type = INT } } })
    for expected, described in pairs {
      ["int *x[3]"] = c.array(pointer(INT), 3), ["int (*x)[3]"] = pointer(c.array(INT, 3)),
      ["int x[2][3]"] = c.array(c.array(INT, 3), 2), ["void (*x[])(int)"] = c.array(handler, 0),
      ["const int *const x"] = c.qualified("const", pointer(c.qualified("const", INT))),
      ["int __user *x"] = pointer(c.qualified("__user", INT)), ["void *x"] = pointer(nil),
      ["handler_t *x"] = pointer(c.typedef("handler_t", handler)),
    } do
      assert.equal(expected, c.spell(described, "x"))
    end
  end)

  it("reads back what a cast spells", function()
    for _, text in ipairs { "const char **", "unsigned long", "u8[6]", "uint16_t *", "void *", "char[]" } do
      assert.equal(text, c.spell((c.parse(text, error))))
    end
    assert.same({ 2, false }, { c.parse("short unsigned int").size, c.parse("short unsigned int").signed })
  end)

  it("leaves a pointer the integer that it was to the codec", function()
    assert.equal(-2, core.layout(c.typedef("p", pointer(INT))):decode(("j"):pack(-2)))
  end)
end)
