local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local SHAPES = support.BUILD .. "/bpf/shapes.bpf.o"

local function load_shapes(options)
  needs.bpf()
  options = options or {}
  options.path = not options.bytes and SHAPES or nil
  return assert(pb.load(options))
end

describe("an object", function()
  it("converts what the kernel wrote, under a padded key", function()
    local object <close> = load_shapes()
    assert(object.programs.fill:run())
    assert.same({
      positive = 5, negative = -3, wide = 0xfffff, mood = -7, large = (1 << 53) + 1, name = "new",
      flag = true, points = { { x = 0, y = 0 }, { x = 0, y = -2 } }, word = 0x04030201,
      bytes = { 1, 2, 3, 4 }, pointer = -1,
    }, object.maps.by_key:get { small = 1, large = 2, tail = 3 })
  end)

  it("gives each CPU's own value", function()
    local object <close> = load_shapes()
    local expected = object.maps.by_cpu:get(0)
    for _ = 1, 5 do
      local cpu = object.programs.fill:run()
      expected[cpu] = expected[cpu] + 1
    end
    assert.same(expected, object.maps.by_cpu:get(0))
    assert.equal(5, object.maps.by_cpu:sum(0))
  end)

  it("takes constants, map sizes and globals", function()
    local object <close> = load_shapes {
      bytes = assert(file.read(SHAPES)), constants = { factor = -3 },
      maps = { by_key = { max_entries = 99 } },
    }
    assert.equal(99, object.maps.by_key:info().max_entries)
    assert.equal(21, object.globals.input)
    object.globals.input, object.globals.given = 5, { negative = -8, mood = "HAPPY" }
    assert(object.programs.fill:run())
    assert.same({ -15, -8, -3, 3 }, {
      object.globals.product, object.globals.given_negative, object.globals.factor,
      object.globals.given.mood,
    })
    assert.equal(-15, object.maps.queue:pop())
    support.raises(function() object.globals.factor = 1 end, "constants = { factor")
    support.raises(function() object.globals.inptu = 1 end, "did you mean 'input'")
    support.contains(object, "programs: fill", "maps: by_cpu, by_key, queue", "factor, given")
  end)

  it("leaves a map usable when dropped, and closes it when closed", function()
    local map <close> = load_shapes().maps.queue
    collectgarbage()
    collectgarbage()
    assert(map:push(-1))
    assert.equal(-1, map:pop())
    local object = load_shapes()
    assert.equal(0, object.globals.product)
    object:close()
    support.raises(function() object.maps.queue:pop() end, "closed map")
    support.raises(function() object.programs.fill:info() end, "closed program")
    support.raises(function() local _ = object.globals.input end, "closed object")
    support.raises(function() object:attach() end, "closed object")
  end)

  it("raises for mistakes in the call", function()
    for options, text in pairs {
      [{ pth = "x" }] = "did you mean 'path'", [{}] = "exactly one",
      [{ path = SHAPES, constants = { fatcor = 1 } }] = "did you mean 'factor'",
      [{ path = SHAPES, constants = { factor = 1 << 31 } }] = "factor is out of range",
      [{ path = SHAPES, maps = { by_kye = {} } }] = "did you mean 'by_key'",
      [{ path = SHAPES, maps = { by_key = { entries = 1 } } }] = "'max_entries'",
      [{ path = SHAPES, defines = {} }] = "for C source",
    } do
      support.raises(function() pb.load(options) end, text)
    end
  end)

  it("is refused when missing, foreign or cut short anywhere", function()
    assert.equal(errno.ENOENT, select(2, support.refusal(pb.load { path = "/no/such.bpf.o" })))
    support.contains(support.refusal(pb.load { path = "/dev/zero" }), "not a regular file")
    support.contains(support.refusal(pb.load { path = support.workload("region") }), "not a BPF")
    support.contains(support.refusal(pb.load { bytes = "int x;" }), "not an ELF file")
    local bytes = assert(file.read(SHAPES))
    for size = 4, #bytes - 1, 37 do
      support.contains(support.refusal(pb.load { bytes = bytes:sub(1, size) }), "truncated")
    end
  end)

  it("never crashes when damaged", function()
    needs.bpf()
    local bytes = assert(file.read(SHAPES))
    local btf, refused = assert(bytes:find("\x9f\xeb\1", 1, true)), 0
    math.randomseed(tonumber(os.getenv("PERFBPF_SEED")) or 1)
    for _ = 1, 200 do
      local at = math.random(btf, #bytes)
      local damaged = bytes:sub(1, at - 1) .. string.char(math.random(0, 255)) .. bytes:sub(at + 1)
      local returned, object = pcall(pb.load, { bytes = damaged })
      refused = refused + (returned and object and object:close() and 0 or 1)
    end
    assert.is_true(refused > 20)
  end)
end)

describe("C source", function()
  local HEAD = [[
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
char LICENSE[] SEC("license") = "Dual MIT/GPL";
]]

  local function compile(options)
    needs.bpf()
    needs.program("clang")
    return pb.load(options)
  end

  it("compiles with defines and flags, which stay text", function()
    local object <close> = assert(compile {
      source = HEAD .. 'char text[] = TEXT; SEC("raw_tp") int f(void *c) { return A + B + ON; }',
      defines = { A = 40, ON = true, TEXT = '"$(x); `y`"' }, cflags = "-DB=1 -Wall",
    })
    assert.equal(42, object.programs.f:run())
    assert.equal("$(x); `y`", object.globals.text)
  end)

  it("gets vmlinux.h on demand, and CO-RE", function()
    needs.btf()
    local object <close> = assert(compile { source = [[
      #include "vmlinux.h"
      #include <bpf/bpf_helpers.h>
      #include <bpf/bpf_core_read.h>
      char LICENSE[] SEC("license") = "Dual MIT/GPL";
      struct task_struct___moved { int tgid; } __attribute__((preserve_access_index));
      SEC("raw_tp") int same(void *ctx) {
        struct task_struct *task = (void *)bpf_get_current_task();
        int pid = bpf_get_current_pid_tgid() >> 32;
        return BPF_CORE_READ(task, tgid) == pid
          && BPF_CORE_READ((struct task_struct___moved *)task, tgid) == pid;
      }]] })
    assert.equal(1, object.programs.same:run())
  end)

  it("keeps the types that only local variables use", function()
    local object <close> = assert(compile { source = HEAD .. [[
struct event { int n; };
typedef struct { short m; } other_t;
#if 0
typedef struct { int gone; } absent_t;
#endif
struct { __uint(type, BPF_MAP_TYPE_RINGBUF); __uint(max_entries, 65536); } ring SEC(".maps");
SEC("raw_tp") int f() { struct event e = { -4 }; return bpf_ringbuf_output(&ring, &e, 4, 0); }
]] })
    local ring = object.maps.ring
    assert.equal(2, ring:payload_type("other_t").size)
    support.raises(function() ring:reader { data = "struct evnet" } end, "'struct event'")
    local reader <close> = assert(ring:reader { data = "struct event" })
    assert(object.programs.f:run())
    assert.same({ n = -4 }, reader:records()().data)
  end)

  it("keeps the types of its own headers, however they are written", function()
    local dir <close> = support.directory()
    assert(file.write(dir.path .. "/a, <b> it's.h", [[
#define RECORD(name, type) struct name##_record { type n; }
      RECORD(made, short);
      struct __attribute__((packed)) tight { char c; int n; };
      typedef struct {
        char c[3];
      } __attribute__((packed)) indented_t, *pointer_t;
      union either { char c[7]; };
      enum mood { SAD, GLAD };
      struct declared_only;
      typedef void action_t(struct declared_only *);
#define either gone
]]))
    assert(file.write(dir.path .. "/tool.c", HEAD .. [[
#include "a, <b> it's.h"
const char text[] = "struct in_a_string { /*";
struct { __uint(type, BPF_MAP_TYPE_RINGBUF); __uint(max_entries, 65536); } ring SEC(".maps");
SEC("raw_tp") int f(void *context) { struct local { int n; } local = { 1 }; return local.n; }
struct last { char c[9]; };]]))
    local object <close> = assert(compile { path = dir.path .. "/tool.c", cflags = "-Wall -Werror" })
    for name, size in pairs {
      ["struct made_record"] = 2, ["struct tight"] = 5, indented_t = 3, ["union either"] = 7,
      ["enum mood"] = 4, ["struct last"] = 9,
    } do
      assert.equal(size, object.maps.ring:payload_type(name).size)
    end
    support.raises(function() object.maps.ring:payload_type("struct bpf_sock_ops") end, "has no type")
  end)

  it("gives the kernel none of the types that only the script may want", function()
    local object <close> = assert(compile { cflags = "-Wno-pedantic", source = HEAD .. [[
typedef _Atomic int counter_t;
enum declared_only;
struct spare { int n; };
struct { __uint(type, 1); __uint(max_entries, 1); __type(key, int); __type(value, int); } m SEC(".maps");]] })
    assert.not_equal(0, object.maps.m:info().btf_id)
    assert.equal(4, object.maps.m:payload_type("struct spare").size)
  end)

  it("may define for itself what vmlinux.h or libbpf 1.2 would", function()
    needs.btf()
    local object <close> = assert(compile { cflags = "-Wall -Werror", source = [[
      #include "vmlinux.h"
      #include <bpf/bpf_helpers.h>
      #define BPF_UPROBE 40
      static int bpf_task_release(int n) { return n + 2; }
      SEC("raw_tp") int f(void *context) { return bpf_task_release(BPF_UPROBE); }]] })
    assert.equal(42, object.programs.f:run())
  end)

  it("loads with maps and no program", function()
    local object <close> = assert(compile { source = HEAD .. [[
struct row { int n; };
struct { __uint(type, 1); __uint(max_entries, 4); __type(key, int); __type(value, struct row); } rows
  SEC(".maps");]] })
    assert(object.maps.rows:set(1, { n = 10 }))
    assert.same({ n = 10 }, object.maps.rows:get(1))
    support.contains(support.refusal(object:attach()), "no programs")
  end)

  it("leaves a note on the counts that its program may hide by returning 0", function()
    needs.tracepoints()
    local EVENT = "syscalls:sys_enter_vhangup" -- which no other test counts
    local object <close> = assert(compile { source = HEAD .. [[
SEC("tp/syscalls/sys_enter_vhangup") int hides(void *context) { return 0; }
SEC("tp/syscalls/sys_enter_vhangup") int passes(void *context) { return 1; }]] })
    local passing = assert(object.programs.passes:attach())
    local before <close> = assert(pb.open(EVENT))
    assert(passing:read())
    assert.same({ {}, {} }, { before.notes, passing.notes })
    local hiding = assert(object.programs.hides:attach())
    local during <close> = assert(pb.open(EVENT))
    assert.same({ {}, {} }, { hiding.set.notes, passing.set.notes })
    assert(hiding:read())
    assert(passing:read())
    for _, subject in ipairs { before, during, hiding, passing } do
      support.contains(subject.notes[1], "'hides'", "return 0")
    end
    hiding:close()
    local after <close> = assert(pb.open(EVENT))
    assert.same({}, after.notes)
  end)

  it("leaves a note when a key that pairs gave lacks bytes that the program wrote", function()
    local object <close> = assert(compile { source = HEAD .. [[
struct { __uint(type, 1); __uint(max_entries, 4); __type(key, char[4]); __type(value, int); } m SEC(".maps");
SEC("raw_tp") int f() { char key[4] = "a\0b"; int one = 1;
  return bpf_map_update_elem(&m, key, &one, 0); }]] })
    local map = object.maps.m
    assert(map:set("ok", 1))
    assert.same({ 1, false, {} }, { map:count(), map:delete("no"), map.notes })
    assert.equal(0, object.programs.f:run())
    for key in pairs(map) do
      assert.equal(key == "ok", map:delete(key))
    end
    support.contains(map.notes[1], 'key = "byte[4]"')
  end)

  it("leaves a note when a ring has no room for another of its large records", function()
    local object <close> = assert(compile { defines = { PAGE = core.page_size() }, source = HEAD .. [[
char big[PAGE * 3 / 2];
struct { __uint(type, BPF_MAP_TYPE_RINGBUF); __uint(max_entries, 4 * PAGE); } ring SEC(".maps");
SEC("raw_tp") int f(void *context) { return bpf_ringbuf_output(&ring, big, sizeof big, 0) != 0; }]] })
    local reader <close> = assert(object.maps.ring:reader())
    for written, notes in ipairs { 0, 1 } do
      for _ = 1, written do
        assert.equal(0, object.programs.f:run())
      end
      for _ in reader:records() do
        written = written - 1
      end
      assert.same({ 0, notes }, { written, #reader.notes })
    end
  end)

  it("calls kfuncs through vmlinux.h, and has the macros of libbpf 1.2", function()
    needs.btf()
    local btf = assert(file.read("/sys/kernel/btf/vmlinux"))
    needs.that(btf:find("\0bpf_kfunc\0", 1, true), "kfuncs' tags in BTF")
    local child <close> = assert(pb.spawn { "true" })
    local object <close> = assert(compile { constants = { wanted = child.pid }, source = [[
      #include "vmlinux.h"
      #include <bpf/bpf_helpers.h>
      #include <bpf/bpf_tracing.h>
      char LICENSE[] SEC("license") = "Dual MIT/GPL";
      const volatile int wanted;
      int found;
      SEC("uprobe") int BPF_UPROBE(entry, int first) { return first; }
      SEC("uretprobe") int BPF_URETPROBE(leave, int result) { return result; }
      SEC("tp_btf/sched_process_exit") int find(void *ctx) {
        struct task_struct *task = bpf_ksym_exists(bpf_task_from_pid) ? bpf_task_from_pid(wanted) : 0;
        if (task) {
          found = task->tgid;
          bpf_task_release(task);
        }
        return 0;
      }]] })
    assert(object.programs.find:attach())
    assert(child:wait())
    assert.equal(child.pid, object.globals.found)
  end)

  it("leads a compiler error with its line", function()
    local _, message, code, log = compile { source = HEAD .. "int f(void) {\n  return nope;\n}" }
    assert.equal("source.c:5: return nope;", message:match("[^\n]*"))
    support.contains(message, "undeclared identifier 'nope'")
    support.contains(log, "source.c:5:10: error")
    assert.equal(errno.EINVAL, code)
  end)

  it("leads a verifier error with its line, also from a file", function()
    local dir <close> = support.directory()
    assert(file.write(dir.path .. "/head.h", HEAD))
    assert(file.write(dir.path .. "/bad.c", [[
#include "head.h"
struct { __uint(type, 1); __uint(max_entries, 1); int *key, *value; } m SEC(".maps");
SEC("raw_tp") int careless(void *ctx) {
  int key = 0, *value = bpf_map_lookup_elem(&m, &key);
  return *value;
}]]))
    local _, message, code, log = compile { path = dir.path .. "/bad.c" }
    assert.equal(dir.path .. "/bad.c:5: return *value;", message:match("[^\n]*"))
    support.contains(message, "'careless'", "against NULL")
    support.contains(log, "processed")
    assert.equal(errno.EACCES, code)
  end)

  it("names the remedy when clang is missing, and leaves no files", function()
    needs.program("clang")
    local dir <close> = support.directory()
    support.contains(support.lua([[print(require("perfbpf").load { source = "" })]],
      [[sh -c 'lua=$(command -v "$0"); PATH=/nowhere exec "$lua" "$@"']]), "clang is not on PATH")
    support.contains(support.lua([[print(require("perfbpf").load { source = "?" })]],
      "TMPDIR=" .. dir.path), "source.c:1: ?")
    assert.equal("", support.shell("ls -A " .. dir.path))
  end)
end)
