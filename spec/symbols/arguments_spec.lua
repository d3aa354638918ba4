-- Where arguments are, without running anything. spec/bpf/arguments_spec.lua reads them.
local arguments = require "perfbpf.symbols.arguments"
local conventions = require "perfbpf.compiler.conventions"
local debug_info = require "perfbpf.symbols.debug_info"
local elf = require "perfbpf.symbols.elf"
local needs = require "spec.support.needs"
local support = require "spec.support"

local PASSING = support.workload("passing")

local function spell(where)
  local parts = {}
  for index, part in ipairs(where) do
    parts[index] = part.in_memory and ("[%s+%d]"):format(part.register, part.addend) or part.register
  end
  return where.problem or (where.is_indirect and "*" or "") .. table.concat(parts, " ")
end

local function signature_of(path, name, offset)
  local file <close> = assert(elf.open(path))
  local address = file:symbols(name)[1].address + (offset or 0)
  return assert(arguments.at(assert(debug_info.of(file)), file, address))
end

local function last_place(path, name, offset)
  local places = signature_of(path, name, offset).places
  local last = places[#places]
  return last.remedy and last.problem .. "; " .. last.remedy or spell(last)
end

local function build(dir, command, source)
  assert(io.open(dir.path .. "/source", "w")):write(source):close()
  local output, status = support.shell(("cd %s && %s source -o built"):format(dir.path, command))
  assert(status == 0, output)
  return dir.path .. "/built"
end

-- The place of `last` on x86-64 and on arm64, as gcc's own DWARF has it.
local LAST = {
  floats = { "rdi", "x0" }, pair = { "rdx", "x2" }, mixed = { "rsi", "x2" }, float_struct = { "rdi", "x0" },
  large = { "rdi", "x1" }, packed = { "rdi", "x2" }, empty = { "rdi", "x0" }, union = { "rsi", "x1" },
  wide = { "rcx", "x4" }, spilled_pair = { "r9", "x7" }, seven_and_pair = { "[sp+32]", "[sp+16]" },
  stack = { "[sp+56]", "[sp+8]" }, spilled_reals = { "[sp+32]", "[sp+8]" }, spilled_mixed = { "rdi", "x2" },
  hidden_result = { "rsi", "x0" }, long_result = { "rdi", "x0" },
}

describe("the places of arguments", function()
  needs.in_each_test(needs.libdw)

  it("follow the calling conventions of both architectures", function()
    for name, expected in pairs(LAST) do
      local prototype = signature_of(PASSING, "after_" .. name).prototype
      for index, arch in ipairs { "x86_64", "aarch64" } do
        local places = conventions.arguments(prototype, arch)
        assert.equal(expected[index], spell(places[#places]), name)
      end
    end
  end)

  it("are the same without optimisation, and in DWARF 4", function()
    local column = needs.is_x86() and 1 or 2
    for name, expected in pairs(LAST) do
      assert.equal(expected[column], last_place(PASSING .. "-plain", "after_" .. name), name)
      assert.equal(expected[column], last_place(PASSING .. "-dwarf4", "after_" .. name), name)
    end
  end)

  it("are not taken from the frame while the prologue builds it", function()
    support.contains(last_place(PASSING .. "-plain", "stepped", 4), "may not have stored it yet")
  end)

  it("come from DWARF where a function has another convention", function()
    needs.that(needs.is_x86(), "x86-64")
    assert.equal("rdx", last_place(PASSING, "foreign"))
    local offset = tonumber(last_place(PASSING .. "-plain", "foreign"):match("probe the function at %+(%d+)"))
    assert.equal("[rbp+24]", last_place(PASSING .. "-plain", "foreign", offset))
  end)

  it("are not led astray by what gcc's DWARF leaves out or misplaces", function()
    needs.that(needs.is_x86(), "x86-64")
    needs.program("gcc")
    local dir <close> = support.directory()
    local source = [[
      typedef union { int *a; long *b; } choice __attribute__((transparent_union));
      struct __attribute__((packed)) odd { __int128 a; int b; };
      struct wide { __int128 a; };
      volatile long sink;
      void transparent(choice first, int last) { sink = last; }
      void packed(long a, long b, long c, long d, long e, long f, long g, struct odd last) { sink = last.b; }
      void wide(__int128 first, struct wide last) { sink = 1; volatile __int128 copy = first + last.a; }
    ]]
    for _, level in ipairs { "-O0", "-O2" } do
      local path = build(dir, "gcc -g -nostdlib -shared -fPIC -xc " .. level, source)
      assert.same({ "rsi", "[sp+16]", "rdx rcx" },
        { last_place(path, "transparent"), last_place(path, "packed"), last_place(path, "wide") })
      os.remove(path)
    end
  end)

  it("of Rust come from DWARF alone", function()
    needs.that(needs.is_x86(), "x86-64")
    needs.program("rustc")
    local dir <close> = support.directory()
    local source = [[
      #![no_std]
      #[no_mangle] pub fn total(pair: (u32, u32), last: u32) -> u32 { pair.0 ^ pair.1 ^ last }
      #[panic_handler] fn stop(_: &core::panic::PanicInfo) -> ! { loop {} }
    ]]
    local rustc = "rustc -g --crate-type=cdylib -Cpanic=abort "
    assert.equal("rdx", last_place(build(dir, rustc .. "-O", source), "total"))
    support.contains(last_place(build(dir, rustc, source), "total"), "no fixed calling", "function at +")
  end)
end)
