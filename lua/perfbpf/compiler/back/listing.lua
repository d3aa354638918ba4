-- A program's instructions beside its source lines, in the notation of the kernel's verifier.
local isa = require "perfbpf.compiler.back.isa"
local source = require "perfbpf.compiler.source"

local listing = {}

---@param numbers table
---@param spellings? table<string, string>
---@return table<integer, string>
local function names_of(numbers, spellings)
  local names = {}
  for name, number in pairs(numbers) do
    names[number] = spellings and spellings[name] or name
  end
  return names
end

local HELPERS = names_of(isa.HELPERS)
local TYPES = names_of(isa.SIZES, { "u8", "u16", [4] = "u32", [8] = "u64" })
local OPERATIONS = names_of(isa.OPERATIONS, {
  add = "+=", sub = "-=", mul = "*=", div = "/=", bor = "|=", band = "&=", shl = "<<=", shr = ">>=",
  mod = "%=", xor = "^=", move = "=", sar = "s>>=",
})
local CONDITIONS = names_of(isa.CONDITIONS, {
  ["~="] = "!=", ugt = ">", uge = ">=", ult = "<", ule = "<=", [">"] = "s>", [">="] = "s>=",
  ["<"] = "s<", ["<="] = "s<=",
})

---@param machine perfbpf.compiler.Machine
---@param second perfbpf.compiler.Machine
---@return string
local function wide_constant(machine, second)
  local map = machine.map
  if not map then
    return ("0x%x"):format(second.immediate << 32 | machine.immediate)
  end
  return ("%s[%s%s]"):format(machine.source == isa.MAP and "map" or "map_value", map.type,
    map.name ~= "" and " " .. map.name or "")
end

---@param machine perfbpf.compiler.Machine
---@return string
local function memory_access(machine)
  local class = machine.opcode & 7
  local place = ("*(%s *)(r%d %+d)"):format(TYPES[machine.opcode & 0x18],
    class == isa.LDX and machine.source or machine.destination, machine.offset)
  if class == isa.LDX then
    return ("r%d = %s"):format(machine.destination, place)
  elseif machine.opcode & 0xe0 == isa.ATOMIC then
    return ("lock %s += r%d"):format(place, machine.source)
  end
  return ("%s = %s"):format(place, class == isa.ST and machine.immediate or "r" .. machine.source)
end

---@param code perfbpf.compiler.Machine[]
---@param index integer
---@return string
local function describe(code, index)
  local machine = code[index]
  local opcode, class = machine.opcode, machine.opcode & 7
  local width = (class == isa.ALU32 or class == isa.JMP32) and "w" or "r"
  local left = width .. machine.destination
  local right = opcode & isa.FROM_REGISTER ~= 0 and width .. machine.source or machine.immediate
  if opcode == isa.WIDE_CONSTANT then
    return ("%s = %s"):format(left, wide_constant(machine, code[index + 1]))
  elseif class <= isa.STX then
    return memory_access(machine)
  elseif class == isa.ALU or class == isa.ALU32 then
    local operation = OPERATIONS[opcode & 0xf0]
    return operation == "neg" and left .. " = -" .. left or ("%s %s %s"):format(left, operation, right)
  elseif opcode == isa.CALL or opcode == isa.EXIT then
    return opcode == isa.EXIT and "exit" or "call bpf_" .. HELPERS[machine.immediate]
  end
  local test = opcode ~= isa.JUMP and ("if %s %s %s "):format(left, CONDITIONS[opcode & 0xf0], right)
  return ("%sgoto %d"):format(test or "", index + machine.offset)
end

---@param code perfbpf.compiler.Machine[]
---@param lines perfbpf.compiler.Line[]
---@return string
function listing.render(code, lines)
  local rows, starting = {}, {}
  for _, line in ipairs(lines) do
    starting[line.instruction + 1] = line
  end
  for index, machine in ipairs(code) do
    if starting[index] then
      rows[#rows + 1] = ("; %s: %s"):format(source.where(machine.site), starting[index].text)
    end
    if machine.opcode ~= 0 then
      rows[#rows + 1] = ("%5d: %s"):format(index - 1, describe(code, index))
    end
  end
  return table.concat(rows, "\n")
end

return listing
