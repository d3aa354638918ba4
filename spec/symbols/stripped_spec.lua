local core = require "perfbpf.native"
local elf = require "perfbpf.symbols.elf"
local file = require "perfbpf.system.file"
local lookup = require "perfbpf.symbols.lookup"
local naming = require "spec.support.naming"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local profiles = require "spec.support.profiles"
local support = require "spec.support"
local vdso = require "perfbpf.symbols.vdso"

local FIXED = support.workload("named-fixed")

local function lookup_in(program)
  return lookup.new(program, function() return program end)
end

describe("stripped code", function()
  for _, name in ipairs { "named-stripped", "named-unindexed" } do
    it("has a row for each function, whose start a probe takes: " .. name, function()
      local path = support.workload(name)
      local profile, starts = profiles.faults { path, "hidden", "100" }, {}
      for index, samples in ipairs { 300, 100 } do
        local row = profile.functions[index]
        assert.same({ samples, true }, { row.self, row.unnamed })
        starts[index] = assert(row.name:match("^%[named%-%a+%+(0x%x+)%]$"), row.name)
      end
      support.contains(table.concat(profile.notes), "stripped symbols in " .. name)
      probing.needs_uprobes()
      for _, kind in ipairs { "uprobe", "uretprobe" } do
        assert.equal(2, probing.hits(("%s:%s:%s"):format(kind, path, starts[2]), "hidden 1 hidden 1", path))
      end
    end)
  end

  it("is not taken for the unsized symbol before it, nor lost with the section headers", function()
    local bytes = assert(file.read(support.workload("named-stripped")))
    local unsized, hidden = naming.address_of(FIXED, "unsized"), naming.address_of(FIXED, "hidden_many")
    local whole <close> = assert(elf.from_bytes(bytes, "whole"))
    assert.same({ "unsized", unsized }, { lookup_in(whole):function_at(unsized) })
    assert.same({ nil, hidden }, { lookup_in(whole):function_at(hidden + 4) })
    local headless <close> = assert(elf.from_bytes(
      bytes:sub(1, 40) .. ("\0"):rep(8) .. bytes:sub(49, 60) .. ("\0"):rep(4) .. bytes:sub(65), "headless"))
    assert.same({ 0, nil, hidden }, { #headless.sections, lookup_in(headless):function_at(hidden + 4) })
  end)

  it("is told apart in any encoding of the unwind table", function()
    local function entry(body) return ("<s4"):pack(body) end
    for encoding, range in pairs {
      ["\x00"] = ("<i8i8"):pack(0x5000, 16), ["\x03"] = ("<I4I4"):pack(0x5000, 16),
      ["\x02"] = ("<I2I2"):pack(0x5000, 16), ["\x01"] = "\x80\xa0\x01\x10",
      ["\x1b"] = ("<i4i4"):pack(-0x1000, 16), ["\x1c"] = ("<i8i8"):pack(-0x1000, 16),
      ["\x19"] = "\x80\x60\x10",
    } do
      local common = entry("\0\0\0\0\1zPLR\0\1\x78\x10\7\x9b1234\x1b" .. encoding)
      local bytes = common .. entry(("<I4"):pack(#common + 4) .. range)
      local address = 0x6000 - #common - 8
      assert.same({ 0x5000, 16 }, { core.parse_eh_frame(bytes, address, 8):last_from(0x5004) })
      assert.same({}, { core.parse_eh_frame(bytes, address, 8):last_from(0x4fff) })
      for length = 0, #bytes - 1 do
        assert.same({}, { core.parse_eh_frame(bytes:sub(1, length), address, 8):last_from(0x5004) })
      end
    end
  end)

  it("in Go has the names of Go's own table", function()
    local full <close> = assert(elf.open(needs.workload("growing", "go")))
    local stripped <close> = assert(elf.open(support.workload("growing-stripped")))
    local names, checked = lookup_in(stripped), 0
    for _, symbol in ipairs(full:symbols()) do
      if symbol.type == "function" and symbol.name:find("^main%.[%w.]+$") then
        assert.same({ symbol.name, symbol.address }, { names:function_at(symbol.address + symbol.size - 1) })
        checked = checked + 1
      end
    end
    assert.is_true(checked > 2)
  end)

  it("in Go has the stack depths that the unstripped program's DWARF gives", function()
    needs.program("readelf")
    local stripped <close> = assert(elf.open(needs.workload("growing-stripped", "go")))
    local listing = support.shell("readelf -wF " .. support.workload("growing"))
    local names, pushed_by_call, checked = lookup_in(stripped), needs.is_x86() and 8 or 0, 0
    for address, offset in listing:gmatch("\n(%x+) r?sp%+(%d+)") do
      address = tonumber(address, 16)
      if (names:function_at(address) or ""):find("^main%.") then
        assert.equal(tonumber(offset) - pushed_by_call, names:go_stack_depth(address))
        checked = checked + 1
      end
    end
    assert.is_true(checked > 10)
    assert.is_nil(names:go_stack_depth(16))
  end)

  it("in Go has names where a relocation gives the address of the text, as lld has it", function()
    local bytes = assert(file.read(needs.workload("growing-stripped", "go")))
    local program <close> = assert(elf.from_bytes(bytes, "program"))
    local big = naming.address_of(support.workload("growing"), "main.big")
    local module = program:section(".go.module")
    local field = module and module.address + 176 or program:section(".gopclntab").address + 24
    local offset, text = program:offset_of(field), program:read_at(field, 8)
    local blanked = bytes:sub(1, offset) .. ("\0"):rep(8) .. bytes:sub(offset + 9)
    local relocated <close> = assert(elf.from_bytes(blanked .. ("<i8i8"):pack(field, 8) .. text, "pie"))
    table.insert(relocated.sections, { type = 4, offset = #bytes, size = 24, link = 0 })
    assert.same({ "main.big", big }, { lookup_in(relocated):function_at(big + 1) })
  end)

  it("in the vdso is named after the entry point that jumps to it", function()
    local image <close> = assert(elf.from_bytes(assert(vdso.image()), "[vdso]"))
    local entry = image:symbols("clock_getres")[1] or image:symbols("__kernel_clock_getres")[1]
    local jump = image.machine == "x86_64" and ("<Bi4"):pack(0xe9, -0x45) or ("<I4"):pack(0x17fffff0)
    local wrapper = setmetatable({
      symbols = function() return { { type = "function", address = entry.address, size = #jump } } end,
      read_at = function() return jump end,
      function_at = function(_, address) return image:function_at(address) end,
    }, { __index = image })
    assert.equal(entry.name, vdso.entry_to(wrapper, entry.address - 0x40))
    assert.is_nil(vdso.entry_to(wrapper, entry.address - 0x44))
  end)
end)

describe("a PLT stub", function()
  local SOURCE = [[
    #include <unistd.h>
    static int one(void) { return 1; }
    int (*pick(void))(void) { return one; }
    int chosen_late(void) __attribute__((ifunc("pick")));
    void *volatile taken;
    int main(void) { taken = getpid; return getppid() + getpid() + chosen_late() < 0; }]]

  for _, flags in ipairs { "", "-no-pie -Wl,-z,now", "-fuse-ld=lld", "-fcf-protection -Wl,-z,ibtplt" } do
    it("has its function's name, as objdump gives it, after cc " .. flags, function()
      needs.program("cc")
      needs.program(flags:find("lld") and "ld.lld" or "ld")
      needs.that(needs.is_x86() or not flags:find("ibt"), "x86-64")
      local dir <close> = support.directory()
      assert(file.write(dir.path .. "/app.c", SOURCE))
      local listing = naming.run(dir, ("cc %s app.c -o app; objdump -d app"):format(flags))
      local program <close> = assert(elf.open(dir.path .. "/app"))
      local names, called = lookup_in(program), {}
      for address, name in listing:gmatch("\n(%x+) <([%w_]+@plt)>:") do
        assert.same({ name, tonumber(address, 16) }, { names:function_at(tonumber(address, 16) + 5) })
      end
      for address in listing:match("<main>:.-ret"):gmatch("%s[cb]a?l?l%s+(%x+) <") do
        called[#called + 1] = names:function_at(tonumber(address, 16))
      end
      assert.same({ "getppid@plt", "getpid@plt", "chosen_late@plt" }, called)
    end)
  end

  it("can be probed by that name, but not where its function cannot", function()
    probing.needs_uprobes()
    local event = ("uprobe:%s:getppid@plt"):format(FIXED)
    assert.equal(7, probing.hits(event, "parent 7", FIXED))
    support.contains(support.refusal(pb.open(("uretprobe:%s:dlsym@plt"):format(FIXED))), "finds its caller")
  end)
end)

describe("text that is copied to anonymous memory", function()
  local function moved(profile)
    local row = profile.functions[1]
    return { row.name, row.self, row.module:match("[^/]*$") }
  end

  it("keeps its names, also when the process has gone before they are read", function()
    assert.same({ "movable", 500, "named" }, moved(profiles.faults(
      probing.command("copy 0 moved 500", naming.PROGRAM))))
    local printed = profiles.read_late(("print(profile(%q))"):format(naming.PROGRAM .. " copy 0 moved 500"))
    assert.matches(" 500  named +movable\n", printed)
  end)

  for module, steps in pairs {
    named = "copy 0", ["named-library"] = "load " .. naming.LIBRARY .. " copy 0",
  } do
    it("keeps them in " .. module .. " if that was done before we came", function()
      needs.root()
      local child <close>, addresses = naming.stopped(steps, "moved 500")
      local symbols <close> = assert(pb.symbols(child))
      local profile = assert(pb.profile("page-faults:u", {
        pid = child.pid, command = { "sh", "-c", ("kill -CONT %d; while [ -e /proc/%d/exe ]; do :; done")
          :format(child.pid, child.pid) },
      }))
      assert.same({ "movable", 500, module }, moved(profile))
      assert.equal(("movable+0x4 (%s)"):format(module), symbols:format(addresses.movable + 4))
    end)
  end

  it("keeps them when it is looked at before it has been filled, as under Node's large pages", function()
    local child <close>, addresses = naming.stopped("", "copy 1 stop 0")
    local symbols <close> = assert(pb.symbols(child))
    for _ = 1, 2 do
      probing.resume(child)
      symbols:resolve(16) -- reads the mappings again
      assert.equal("movable", (symbols:resolve(addresses.movable)))
    end
  end)

  it("cannot be probed, and a probe says so", function()
    probing.needs_uprobes()
    local child <close> = naming.stopped("copy 0", "")
    local event = "uprobe:" .. naming.PROGRAM
    for name, is_copied in pairs { hidden_many = false, movable = true } do
      local set <close> = assert(pb.open(event .. ":" .. name, child))
      assert.equal(is_copied, table.concat(set.notes):find("from a copy") ~= nil)
    end
  end)

  it("is told from generated code where a library once lay", function()
    local steps = ("load %s unload 500"):format(naming.LIBRARY)
    assert.same({ "[jit]", 500, "[jit]" }, moved(profiles.faults(probing.command(steps, naming.PROGRAM))))
    for later, name in pairs { ["copy 0"] = "movable", ["unload 1"] = false } do
      local child <close>, addresses = naming.stopped("load " .. naming.LIBRARY, later .. " stop 0")
      local symbols <close> = assert(pb.symbols(child))
      probing.resume(child)
      symbols:resolve(16) -- reads the mappings again
      assert.equal(name or nil, (symbols:resolve(addresses.movable)))
    end
  end)
end)
