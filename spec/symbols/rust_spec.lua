local core = require "perfbpf.native"
local demangle = require "perfbpf.symbols.demangle"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local property = require "spec.support.property"
local support = require "spec.support"

local PROGRAM = support.workload("rust_names")
local STAYS_MANGLED = "Rust names stay mangled"

-- Instances of `a::f`, by what follows "_RINvC1a1f".
local ARGUMENTS = {
  lKj1_ = "i32, 1", Atj8_ = "[u16; 8]", OSPe = "*mut [*const str]", ThE = "(u8,)", uzp = "(), !, _",
  L_C4f128 = "'_, f128", NtB2_1SB7_ = "a::S, a::S", FG0_RL1_hQL0_tEu = "for<'a, 'b> fn(&'a u8, &'b mut u16)",
  FUK8C_unwindhvEz = 'unsafe extern "C-unwind" fn(u8, ...) -> !', FKCEb = 'extern "C" fn() -> bool',
  DNtB2_1Tp4ItemhNtB2_4SendEL_ = "dyn a::T<Item = u8> + a::Send",
  DINtB2_1TFEhEp1Aup1BKb1_EL_ = "dyn a::T<fn() -> u8, A = (), B = true>",
  Kan80_Kb0_Kp = "-128, false, _", Kc2202_Kc27_Kca_Kc1b_ = [['∂', '\'', '\n', '\u{1b}']],
  Ko10000000000000000_ = "0x10000000000000000", KRe6822c3a9_ = [["h\"é"]], KRAh1_h2_E = "&[1, 2]",
  KVNtB2_1SS1xan3_1yTb1_EE = "a::S { x: -3, y: (true,) }", KVNtB2_1STh1_E = "a::S(1)",
  WaORan80_an1_Ra1_a7f_E = "i8 is -128..=-1 | 1..=127", WPhu = "*const u8 is !null",
}

local PATHS = {
  _RNvCs15kBYyAo9fc_7mycrate7example = "mycrate::example",
  _RNvMs_Cs4Cv8Wi1oAIB_7mycrateNtB4_7Example3foo = "<mycrate::Example>::foo",
  _RNvXC1aNtB2_1SNtB2_1T3foo = "<a::S as a::T>::foo", _RNvYNtC1a1SNtB4_1T3fooB4_ = "<a::S as a::T>::foo",
  _RNCNCNvC1a4mains_00 = "a::main::{closure#1}::{closure#0}",
  _RNSNvC1a1f6vtable = "a::f::{shim:vtable#0}", _RNcNtC1a1S0 = "a::S", _RNvC1a2__x = "a::_x",
  _RNvC1au6f_5gaa = "a::føø", _RNvC1au7___ylb7e = "a::α_ω", _RNvC1au6n84amf = "a::铁锈",
  _RNvC1au4fq9h = "a::🤦", _RNvC1au6_2xaedc = "a::ρυστ",
  ["_RNvC1a1f.llvm.8263184812345"] = "a::f", ["_RNvC1a1f$tlv$init"] = "a::f",
}

local function backref(offset)
  local DIGITS, text = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", "_"
  local rest = offset - 1
  repeat
    text, rest = DIGITS:sub(rest % 62 + 1, rest % 62 + 1) .. text, rest // 62
  until rest == 0
  return "B" .. text
end

local function calls(program, name)
  local event = ("uprobe:%s:%s"):format(program, name)
  return assert(pb.stat(event, { command = { program } })).counts[event]
end

describe("Rust's v0 names", function()
  it("are demangled", function()
    for mangled, expected in pairs(PATHS) do
      assert.same({ expected, expected }, { demangle.short(mangled), demangle.full(mangled) })
    end
    for mangled, expected in pairs(ARGUMENTS) do
      assert.equal("a::f::<" .. expected .. ">", demangle.short("_RINvC1a1f" .. mangled .. "E"))
      assert.equal("a::f", demangle.bare("_RINvC1a1f" .. mangled .. "E"))
    end
  end)

  it("stay as they are when malformed", function()
    for _, name in ipairs {
      "_R", "_Read", "_RC0", "_RNvC1a", "_RNvC1a9f", "_RNvC1a1f!", "_R1NvC1a1f", "_RB_", "_RNvB_1f",
      "_RNvB9_1f", "_RINvC1a1fKcd800_E", "_RNvC1au3_999", "_RNvC1au2a-",
      "_RNvC1a99999999999999999999999f", "_RNvCszzzzzzzzzzzzzzzz_1a1f", "_RINvC1a1fFGzzzzzz_EuE",
      "_RINvC1a1f" .. ("S"):rep(100000) .. "hE", "_R" .. ("Nv"):rep(100000),
    } do
      assert.equal(name, demangle.short(name))
    end
  end)

  it("lose their generic arguments when back references make them endless", function()
    for _, first in ipairs { "h", "C0" } do
      local name, last = "INvC1a1f" .. first, 8
      for _ = 1, 60 do
        name, last = name .. "T" .. backref(last):rep(2) .. "E", #name
      end
      assert.equal("a::f::<...>", demangle.short("_R" .. name .. "E"))
    end
  end)

  it("give bounded text or none, however damaged", function()
    local names = {}
    for arguments in pairs(ARGUMENTS) do
      names[#names + 1] = "_RINvC1a1f" .. arguments .. "E"
    end
    table.sort(names)
    property.check(2000, function()
      return (property.mutate(property.pick(names), { "B_", "B7_", "I", "E", "u9", "G_" }):gsub("\0", ""))
    end, function(name)
      assert(#demangle.short(name) <= 1 << 16)
    end)
  end)

  it("name functions in a profile, with a note on one that cannot be read", function()
    local profile = profiles.faults { PROGRAM }
    assert.equal(5, profiles.find(profile, "app::spin::<u8>").self)
    assert.equal(6, profiles.find(profile, "app::spin::<(fn() -> bool, i32)>").self)
    assert.equal(8, profiles.find(profile, "_RINvCs1_3app5laterZE").self)
    support.contains(table.concat(profile.notes, "\n"), STAYS_MANGLED)
  end)

  it("name variables, with a note on one that cannot be read", function()
    needs.root()
    local result, samples = assert(pb.memory("page-faults:u", { command = { PROGRAM } })), {}
    for _, row in ipairs(assert(result:rows("symbol"))) do
      samples[row.name] = row.samples
    end
    assert.same({ 5, 6, 8 }, { samples["app::TABLE"], samples["app::OTHER"], samples._RINvCs1_3app5LATERZE })
    support.contains(table.concat(result.notes, "\n"), STAYS_MANGLED)
  end)

  it("are probed one instance at a time, or all together", function()
    needs.root()
    needs.pmu("uprobe")
    assert.equal(1, calls(PROGRAM, "app::spin::<u8>"))
    assert.equal(1, calls(PROGRAM, "app::spin::<(fn() -> bool, i32)>"))
    assert.equal(2, calls(PROGRAM, "app::spin"))
  end)

  it("are as rustc writes them", function()
    needs.program("rustc")
    local dir <close> = support.directory()
    local program = dir.path .. "/mangled"
    local output, status = support.shell(("rustc -Copt-level=1 -Csymbol-mangling-version=v0 -o %s %s")
      :format(program, "spec/support/workloads/mangled.rs"))
    assert(status == 0, output)
    local profile = profiles.faults { program }
    for index, name in ipairs {
      "mangled::generic::<[u8; 3], 101>", "mangled::generic::<(&str, fn(i32) -> bool), 102>",
      "<mangled::Stack<u16>>::push", "<mangled::Stack<u8> as mangled::Shape>::area", "mangled::größe",
      "mangled::main::{closure#0}",
    } do
      assert.equal(100 + index, profiles.find(profile, name).self)
      assert.equal(1, calls(program, name))
    end
    assert.equal(1, calls(program, "mangled::Stack::push"))
    assert.is_nil(table.concat(profile.notes):find(STAYS_MANGLED))
  end)
end)

describe("Rust's older names", function()
  it("lose their hash, also before LLVM's suffix", function()
    needs.that(core.has_demangler(), "libstdc++")
    assert.equal(7, profiles.find(profiles.faults { PROGRAM }, "app::old").self)
    assert.equal(1, calls(PROGRAM, "app::old"))
    assert.equal("a::铁", demangle.short("_ZN1a8_$u94c1$17h0123456789abcdefE"))
  end)
end)
