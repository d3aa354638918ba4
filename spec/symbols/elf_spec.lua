local core = require "perfbpf.native"
local demangle = require "perfbpf.symbols.demangle"
local elf = require "perfbpf.symbols.elf"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local support = require "spec.support"

local PROGRAM = support.workload("profiled")
local STRIPPED = support.workload("profiled-stripped")

local function run(format, ...)
  local output, status = support.shell(format:format(...))
  assert(status == 0, output)
  return output
end

local function libc_path()
  return assert(assert(file.read("/proc/self/maps")):match("(/%S+/libc%.so%.6)\n"))
end

describe("an ELF file", function()
  for _, name in ipairs { "profiled", "profiled-fixed" } do
    it("gives the addresses and sizes that nm does, in " .. name, function()
      needs.program("nm")
      local program <close> = assert(elf.open(support.workload(name)))
      local listed = run("nm -S %s", program.path):gmatch("(%x+) (%x+) [Tt] (%S+)")
      local checked = 0
      for address, size, symbol in listed do
        address, size = tonumber(address, 16), tonumber(size, 16)
        local found = program:symbols(symbol)
        assert.same({ 1, address, size }, { #found, found[1].address, found[1].size })
        assert.same({ symbol, address }, { program:function_at(address + size - 1) })
        checked = checked + 1
      end
      assert.is_true(checked > 20)
    end)
  end

  it("translates between addresses and file offsets", function()
    local program <close> = assert(elf.open(support.workload("profiled-fixed")))
    local code = assert(program:section(".text"))
    assert.are_not.equal(code.offset, code.address)
    assert.equal(code.offset + 5, program:offset_of(code.address + 5))
    assert.equal(code.address + 5, program:address_of(code.offset + 5))
    assert.is_nil(program:offset_of(-1))
    assert.same({ "executable", (select(2, core.uname())) }, { program.kind, program.machine })
  end)

  it("has the build id that readelf shows", function()
    needs.program("readelf")
    local program <close> = assert(elf.open(PROGRAM))
    assert.equal(run("readelf -n %s", PROGRAM):match("Build ID: (%x+)"), program.build_id)
  end)

  it("tells versions and indirect functions apart", function()
    local libc <close> = assert(elf.open(libc_path()))
    local defaults, versions = 0, libc:symbols("pthread_create")
    for _, symbol in ipairs(versions) do
      assert.matches("^GLIBC_2", symbol.version)
      defaults = defaults + (symbol.default and 1 or 0)
    end
    assert.same({ 2, 1 }, { #versions, defaults })
    assert.equal("ifunc", libc:symbols("memmove")[1].type)
    assert.equal("malloc", (libc:function_at(libc:symbols("__libc_malloc")[1].address)))
  end)

  it("names nothing in a stripped program, rather than the nearest exported symbol", function()
    local full <close> = assert(elf.open(PROGRAM))
    local stripped <close> = assert(elf.open(STRIPPED))
    assert.same({ false, true }, { full:is_stripped(), stripped:is_stripped() })
    assert.is_nil(stripped:function_at(full:symbols("heavy")[1].address))
  end)

  describe("with a separate debug file", function()
    local function split(dir, source, flags)
      needs.program("objcopy")
      run("objcopy --only-keep-debug %s %s/app.debug", source, dir)
      run("objcopy --strip-all %s %s %s/app", flags, PROGRAM, dir)
      local program <close> = assert(elf.open(PROGRAM))
      local id = program.build_id
      return ("%s/debug/.build-id/%s"):format(dir, id:sub(1, 2)), id:sub(3) .. ".debug"
    end

    it("finds it by build id", function()
      local dir <close> = support.directory()
      local place, name = split(dir.path, PROGRAM, "")
      run("mkdir -p %s && mv %s/app.debug %s/%s", place, dir.path, place, name)
      local alone <close> = assert(elf.open(dir.path .. "/app"))
      local helped <close> = elf.open(alone.path, { debug_directories = { dir.path .. "/debug" } })
      assert.same({ 0, 1 }, { #alone:symbols("heavy"), #helped:symbols("heavy") })
    end)

    it("finds it by .gnu_debuglink, unless it is another program's", function()
      for source, count in pairs { [PROGRAM] = 1, [support.workload("profiled-fixed")] = 0 } do
        local dir <close> = support.directory()
        split(dir.path, source, ("--add-gnu-debuglink=%s/app.debug"):format(dir.path))
        local program <close> = assert(elf.open(dir.path .. "/app"))
        assert.equal(count, #program:symbols("heavy"))
      end
    end)
  end)

  it("is refused when cut at any length", function()
    local bytes = assert(file.read(PROGRAM))
    local dir <close> = support.directory()
    local path = dir.path .. "/cut"
    for _, length in ipairs { 4, 20, 63, 64, 500, #bytes // 2, #bytes - 64, #bytes - 1 } do
      assert(file.write(path, bytes:sub(1, length)))
      local message, code = support.refusal(elf.open(path))
      support.contains(message, path, "truncated")
      assert.equal(errno.ENOEXEC, code)
    end
    for length = 4, #bytes - 1, 97 do
      support.contains(support.refusal(elf.from_bytes(bytes:sub(1, length), "image")), "truncated")
    end
  end)

  it("is refused when it is something else, without waiting for a pipe", function()
    local dir <close> = support.directory()
    run("cd %s && mkfifo pipe && : >empty && echo '#!/bin/sh' >script", dir.path)
    for _, name in ipairs { "pipe", "empty", "script", "." } do
      support.contains(support.refusal(elf.open(dir.path .. "/" .. name)), "not an ELF file")
    end
    assert.equal(errno.ENOENT, select(2, support.refusal(elf.open(dir.path .. "/absent"))))
  end)

  it("survives being truncated while it is open", function()
    local dir <close> = support.directory()
    run("cp %s %s/app", PROGRAM, dir.path)
    local program <close> = assert(elf.open(dir.path .. "/app"))
    assert(file.write(program.path, ""))
    assert.same({}, program:symbols())
    assert.is_nil(program:read(0, 16))
  end)

  it("gives an answer or a refusal whatever bytes are damaged", function()
    local bytes, opened = assert(file.read(support.workload("profiled-plugin"))), 0
    math.randomseed(6)
    for _ = 1, 200 do
      local at = math.random(2) == 1 and math.random(5, 1500) or #bytes - math.random(2500)
      local damaged = bytes:sub(1, at - 1) .. string.char(math.random(0, 255)) .. bytes:sub(at + 1)
      local image <close>, message = elf.from_bytes(damaged, "image")
      for _, symbol in ipairs(image and image:symbols() or {}) do
        local name, start = image:function_at(symbol.address)
        assert.is_false(name ~= nil and math.ult(symbol.address, start))
      end
      assert.is_true(image ~= nil or message:find("truncated or damaged") ~= nil)
      opened = opened + (image and 1 or 0)
    end
    assert.is_true(opened > 100 and opened < 200)
  end)

  it("takes no names from section 0, whatever its header claims", function()
    local SIZE, TYPE_AT, OFFSET_AT, LINK_AT, SYMTAB, STRTAB = 64, 4, 24, 40, 2, 3
    local bytes = assert(file.read(PROGRAM))
    local function put(at, packed) bytes = bytes:sub(1, at) .. packed .. bytes:sub(at + #packed + 1) end
    local first, count = ("<I8"):unpack(bytes, 0x28 + 1), ("<I2"):unpack(bytes, 0x3c + 1)
    for header = first, first + (count - 1) * SIZE, SIZE do
      if ("<I4"):unpack(bytes, header + TYPE_AT + 1) == SYMTAB then
        put(header + LINK_AT, ("<I4"):pack(0))
      end
    end
    put(first + TYPE_AT, ("<I4"):pack(STRTAB))
    for _, size in ipairs { -1, -64, 1 << 40 } do
      put(first + OFFSET_AT, ("<i8i8"):pack(64, size))
      local damaged <close> = assert(elf.from_bytes(bytes, "damaged"))
      assert.same({}, damaged:symbols("heavy"))
    end
  end)

  it("gives no source lines from a string section that has no end", function()
    needs.libdw()
    local bytes = assert(file.read(PROGRAM))
    local whole <close> = assert(elf.from_bytes(bytes, "whole"))
    local address = whole:symbols("heavy")[1].address
    assert.matches("profiled.c$", (whole:source_line(address)))
    for _, name in ipairs { ".debug_str", ".debug_line_str" } do
      local last = whole:section(name).offset + whole:section(name).size
      local damaged <close> = elf.from_bytes(bytes:sub(1, last - 1) .. "x" .. bytes:sub(last + 1), name)
      assert.is_nil((damaged:source_line(address)))
    end
  end)

  it("raises once it is closed", function()
    local program = assert(elf.open(PROGRAM))
    program:close()
    support.raises(function() program:symbols() end, "closed elf")
  end)

  it("loads neither libdw nor the C++ runtime until they are needed", function()
    needs.no_sanitizers()
    local maps = support.lua(([[
      assert(require "perfbpf.symbols.elf".open(%q)):symbols()
      print(io.open("/proc/self/maps"):read("a"))]]):format(PROGRAM))
    support.contains(maps, "libelf")
    assert.is_nil(maps:match("libdw") or maps:match("libstdc"))
  end)
end)

describe("demangling", function()
  it("gives C++ and Rust names, with and without parameters", function()
    needs.that(core.has_demangler(), "libstdc++")
    assert.equal("ns::A::foo(void (*)(int)) const", demangle.full("_ZNK2ns1A3fooEPFviE"))
    for mangled, short in pairs {
      _ZNK2ns1A3fooEPFviE = "ns::A::foo",
      _ZN1AclEi = "A::operator()",
      _ZN12_GLOBAL__N_14workEv = "(anonymous namespace)::work",
      _ZN12_GLOBAL__N_15countE = "(anonymous namespace)::count",
      _ZZ4mainENKUliE_clEi = "main::{lambda(int)#1}::operator()",
      _ZZ1fvE5count = "f()::count",
      ["_Z4worki.constprop.0"] = "work",
      ["_ZN4core3ptr23drop_in_place$LT$u8$GT$17h0123456789abcdefE"] = "core::ptr::drop_in_place<u8>",
    } do
      assert.equal(short, demangle.short(mangled))
    end
  end)

  it("leaves other names alone", function()
    for _, name in ipairs { "f", "i", "main", "_Z", "_Znonsense", "work(int)" } do
      assert.equal(name, demangle.short(name))
    end
  end)
end)

describe("symbols in text", function()
  it("come from kallsyms, with their modules", function()
    local symbols = core.parse_kallsyms(table.concat({
      "0000000000000000 T hidden", "ffffffff81000000 t __inner", "ffffffff81000000 T outer",
      "ffffffff81000100 d data", "ffffffffc0000000 t send\t[e1000]", "nonsense", "",
    }, "\n"))
    assert.equal(3, symbols:count())
    assert.same({ "outer", 0xffffffff81000000 }, { symbols:at(0xffffffff81000010) })
    assert.same({ "send", 0xffffffffc0000000, "[e1000]" }, { symbols:at(0xffffffffc0000001) })
    assert.is_nil((symbols:at(0xffffffffa0000000)))
    assert.is_nil((symbols:at(0x1000)))
  end)

  it("keep their names where kallsyms hides the addresses, if asked to", function()
    local symbols = core.parse_kallsyms("0000000000000000 T hidden\n0000000000000000 d data\n", true):list()
    assert.same({ 1, "hidden" }, { #symbols, symbols[1].name })
  end)
end)
