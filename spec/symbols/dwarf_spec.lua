local core = require "perfbpf.native"
local dwarf = require "perfbpf.symbols.dwarf"
local elf = require "perfbpf.symbols.elf"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local support = require "spec.support"

local PROGRAM, SOURCE = support.workload("inlined"), "spec/support/workloads/inlined.c"

local CXX = [[
#define INLINED inline __attribute__((always_inline))
volatile int sink;
namespace shop {
namespace {
struct Cart { INLINED void add(int n) { sink = n; } };
}
template <class T> struct Till { INLINED void ring(T n) { Cart().add(n); } };
static INLINED void visit(int n) { Till<int>().ring(n); }
}
int main(int count, char **) { shop::visit(count); }
]]

local RUST = [[
#![no_std]
pub mod shop {
    #[inline(always)] pub fn add(to: &mut u32, n: u32) { *to = *to * 31 + n }
}
#[no_mangle] pub fn total(to: &mut u32, n: u32) { shop::add(to, n) }
#[panic_handler] fn stop(_: &core::panic::PanicInfo) -> ! { loop {} }
]]

local function run(command, dir)
  local output, status = support.shell((command:gsub("DIR", dir.path)))
  assert(status == 0, output)
end

--- Every address of a function, and what the file's DWARF says of each.
local function positions_in(path, name, options)
  needs.libdw()
  local program <close> = assert(elf.open(path, options))
  local symbol, addresses = program:symbols(name)[1], {}
  for index = 1, symbol.size do
    addresses[index] = symbol.address + index - 1
  end
  local found <close> = assert(dwarf.of(program))
  return addresses, found:positions(addresses, true)
end

--- The distinct nests of inlined calls in a function, such as "fill;store", on a line each.
local function nests_in(path, name, options)
  local _, positions, problem = positions_in(path, name, options)
  local nests, seen = {}, { [""] = true }
  for _, position in ipairs(positions) do
    local names = {}
    while position.within do
      position = position.within
      table.insert(names, 1, dwarf.name_of(position))
    end
    local nest = table.concat(names, ";")
    nests[#nests + 1], seen[nest] = not seen[nest] and nest or nil, true
  end
  table.sort(nests)
  return table.concat(nests, "\n"), problem
end

--- Asserts that addr2line gives the same lines at each address of a function, and that some are inlined.
local function assert_as_addr2line(path, name)
  needs.program("addr2line")
  local addresses, positions = positions_in(path, name)
  local words, lines = {}, {}
  for index, position in ipairs(positions) do
    words[index] = ("%x"):format(addresses[index])
    repeat
      lines[#lines + 1], position = position.line or 0, position.within
    until not position
  end
  local expected, output = {}, support.shell(("addr2line -i -e %s %s"):format(path, table.concat(words, " ")))
  for line in output:gmatch("[^\n]+") do
    expected[#expected + 1] = tonumber(line:match(":(%d+)")) or 0
  end
  assert.same(expected, lines)
  assert.is_true(#lines > #addresses)
end

describe("inlined calls", function()
  it("have the lines that addr2line gives, in DWARF 5 and in compressed DWARF 4", function()
    for _, path in ipairs { PROGRAM, PROGRAM .. "-dwarf4" } do
      assert.same({ "fill\nfill;store\nrelay" }, { nests_in(path, "work") })
      assert_as_addr2line(path, "work")
    end
  end)

  for _, compiler in ipairs { "g++", "clang++" } do
    it("have qualified names from " .. compiler, function()
      needs.program(compiler)
      needs.that(core.has_demangler(), "libstdc++")
      local dir <close> = support.directory()
      assert(file.write(dir.path .. "/shop.cc", CXX))
      run(compiler .. " -O2 -g -o DIR/shop DIR/shop.cc", dir)
      support.contains(nests_in(dir.path .. "/shop", "main"),
        "shop::visit;shop::Till<int>::ring;shop::(anonymous namespace)::Cart::add")
    end)
  end

  it("have qualified names from rustc", function()
    needs.program("rustc")
    needs.that(core.has_demangler(), "libstdc++")
    local dir <close> = support.directory()
    assert(file.write(dir.path .. "/app.rs", RUST))
    run("rustc -O -g -C panic=abort --crate-type cdylib -o DIR/app.so DIR/app.rs", dir)
    assert.equal("app::shop::add", (nests_in(dir.path .. "/app.so", "total")))
  end)

  it("are found in Go", function()
    support.contains(nests_in(needs.workload("growing", "go"), "runtime.mallocgc"), "runtime.acquirem")
  end)

  it("are found in a separate debug file, and in the one that dwz shares", function()
    needs.program("cc")
    needs.program("dwz")
    needs.program("objcopy")
    local dir <close> = support.directory()
    run("cc -O2 -g -o DIR/a " .. SOURCE .. " && cd DIR && cp a b && dwz -r -m shared.debug a b"
      .. " && objcopy --only-keep-debug a a.debug && objcopy -g --add-gnu-debuglink=a.debug a", dir)
    local path = dir.path .. "/a"
    assert.same({ "fill\nfill;store\nrelay" }, { nests_in(path, "work") })
    run("mkdir DIR/away && mv DIR/shared.debug DIR/away && mkfifo DIR/shared.debug", dir)
    local nests, problem = nests_in(path, "work")
    assert.equal("", nests)
    support.contains(problem, "shared.debug", "debug_directories")
    assert.equal("fill\nfill;store\nrelay",
      (nests_in(path, "work", { debug_directories = { dir.path .. "/away" } })))
  end)

  it("survive damage to any part of the DWARF, and say that there is some", function()
    local addresses = positions_in(PROGRAM, "work")
    local program <close> = assert(elf.open(PROGRAM))
    local bytes, noticed = assert(file.read(PROGRAM)), 0
    math.randomseed(7)
    for _, section in ipairs(program.sections) do
      for _ = 1, section.name:find("^%.debug_") and 100 or 0 do
        local at = section.offset + math.random(section.size)
        local damaged = bytes:sub(1, at - 1) .. string.char(math.random(0, 255)) .. bytes:sub(at + 1)
        local positions, is_whole = core.dwarf_positions(damaged, nil, addresses, true)
        assert.equal(#addresses, #positions)
        noticed = noticed + (is_whole and 0 or 1)
      end
    end
    assert.is_true(noticed > 10)
  end)
end)
