-- The stubs through which a file calls into others. Each jumps through a slot, and the relocation that
-- fills the slot names the function. Linkers lay stubs out in many ways, so their code is read.
local relocations = require "perfbpf.symbols.relocations"

local plt = {}

local SYMBOL_SIZE, LONGEST_STUB, LONGEST_NAME = 24, 32, 1 << 16

---@class perfbpf.symbols.Stub: perfbpf.symbols.Bounds
---@field slot integer

--- Gives the slot of the stub at a position, and the length of its code up to there.
---@alias perfbpf.symbols.StubDecoder fun(code: string, at: integer, address: integer): integer?, integer?

--- How a machine's stubs look.
---@class perfbpf.symbols.StubForm
---@field alignment integer
---@field decode perfbpf.symbols.StubDecoder
---@field by_name table<integer, true> the types of relocation that put a symbol's address in a slot
---@field by_resolver integer the type that puts there what an IFUNC's resolver gives

---@type perfbpf.symbols.StubDecoder
local function decode_x86_64(code, at, address)
  local jump = code:match("^\xf3\x0f\x1e\xfa()", at) or at -- endbr64
  jump = code:match("^\x41\xbb....()", jump) or jump -- mold's mov $index, %r11d
  -- jmp *slot(%rip), which is ff 25, or for a retpoline mov slot(%rip), %r11
  local operand = code:match("^\xf2?\xff%%()....", jump) or code:match("^\x4c\x8b\x1d()....", jump)
  if not operand then
    return nil
  end
  local distance, after = ("<i4"):unpack(code, operand)
  return address + after - at + distance, after - at
end

---@type perfbpf.symbols.StubDecoder
local function decode_aarch64(code, at, address)
  local skipped = code:find("^\x5f\x24\x03\xd5", at) and 4 or 0 -- bti c
  if at + skipped + 7 > #code then
    return nil
  end
  local adrp, ldr = ("<I4I4"):unpack(code, at + skipped)
  if adrp & 0x9f00001f ~= 0x90000010 or ldr & 0xffc003ff ~= 0xf9400211 then -- adrp x16; ldr x17, [x16]
    return nil
  end
  local pages = ((adrp >> 3 & 0x1ffffc | adrp >> 29 & 3) ~ 0x100000) - 0x100000
  return (address + skipped & ~0xfff) + (pages << 12) + (ldr >> 10 & 0xfff) * 8, skipped + 8
end

---@type table<string, perfbpf.symbols.StubForm>
local FORMS = {
  x86_64 = { alignment = 8, decode = decode_x86_64, by_name = { [6] = true, [7] = true }, by_resolver = 37 },
  aarch64 = {
    alignment = 4, decode = decode_aarch64, by_name = { [1025] = true, [1026] = true }, by_resolver = 1032,
  },
}

---@param stubs perfbpf.symbols.Stub[]
---@param form perfbpf.symbols.StubForm
---@param code string
---@param base integer
local function add_stubs(stubs, form, code, base)
  local offset, previous = 0, nil
  while offset < #code do
    local slot, length = form.decode(code, offset + 1, base + offset)
    if slot then
      if previous then
        previous.size = math.min(previous.size, base + offset - previous.start)
      end
      previous = { start = base + offset, size = math.min(LONGEST_STUB, #code - offset), slot = slot }
      stubs[#stubs + 1] = previous
    end
    offset = offset + ((length or 1) + form.alignment - 1 & -form.alignment)
  end
end

---@type table<perfbpf.symbols.Elf, perfbpf.symbols.Stub[]>
local known = setmetatable({}, { __mode = "k" })

---@param elf perfbpf.symbols.Elf
---@return perfbpf.symbols.Stub[]
local function stubs_of(elf)
  if not known[elf] then
    local stubs, form = {}, elf.bits == 64 and elf.order == "<" and FORMS[elf.machine]
    if form then
      for _, section in ipairs(elf.stub_sections) do
        add_stubs(stubs, form, elf:read(section.offset, section.size) or "", section.address)
      end
    end
    known[elf] = stubs
  end
  return known[elf]
end

---@param elf perfbpf.symbols.Elf
---@param symbols perfbpf.symbols.Section?
---@param index integer
---@return string?
local function symbol_name(elf, symbols, index)
  local names = symbols and elf.sections[symbols.link]
  local entry = symbols and elf:read(symbols.offset + index * SYMBOL_SIZE, SYMBOL_SIZE)
  if not (names and entry) then
    return nil
  end
  local at = ("<I4"):unpack(entry)
  local function read_up_to(size)
    return (elf:read(names.offset + at, math.min(size, names.size - at)) or ""):match("^([^%z]+)%z")
  end
  return read_up_to(256) or read_up_to(LONGEST_NAME)
end

---@param elf perfbpf.symbols.Elf
---@param stub perfbpf.symbols.Stub
---@return string?
local function name_of(elf, stub)
  local form, relocation = FORMS[elf.machine], relocations.at(elf, stub.slot)
  if relocation and relocation.type == form.by_resolver then
    local name, start = elf:function_at(relocation.addend)
    return start == relocation.addend and name or ("*ABS*+%#x"):format(relocation.addend)
  end
  return relocation and form.by_name[relocation.type]
    and symbol_name(elf, relocation.symbols, relocation.symbol)
end

--- The function that the stub at an address leads to.
---@param elf perfbpf.symbols.Elf
---@param address integer
---@return string? name as linked
---@return integer? start of the stub
function plt.target_at(elf, address)
  for _, stub in ipairs(stubs_of(elf)) do
    local name = math.ult(address - stub.start, stub.size) and name_of(elf, stub)
    if name then
      return name, stub.start
    end
  end
  return nil
end

--- The stubs, as symbols of the version "plt".
---@param elf perfbpf.symbols.Elf
---@return perfbpf.symbols.Symbol[]
function plt.symbols(elf)
  local symbols = {}
  for _, stub in ipairs(stubs_of(elf)) do
    local name = name_of(elf, stub)
    symbols[#symbols + 1] = name
      and { name = name, version = "plt", address = stub.start, size = stub.size, type = "function" }
  end
  return symbols
end

return plt
