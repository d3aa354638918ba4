-- The outline of a function's machine code: its bounds, its cold parts, and the ways out of it.
local eh_frame = require "perfbpf.symbols.eh_frame"
local go = require "perfbpf.symbols.go"
local instructions = require "perfbpf.symbols.instructions"

local outline = {}

local LARGEST_PART, MOST_PARTS = 1 << 20, 64
local GOES_ON = { next = true, branch = true }

--- The function, or the piece of one, that holds an address.
---@param elf perfbpf.symbols.Elf
---@param address integer
---@return perfbpf.symbols.Bounds?
function outline.range_at(elf, address)
  local name, start = elf:function_at(address)
  for _, symbol in ipairs(name and elf:symbols(name) or {}) do
    if symbol.address == start and address < start + symbol.size then
      return { start = start, size = symbol.size }
    end
  end
  local go_table = go.table_of(elf)
  return go_table and go_table:function_at(address) or (eh_frame.range_at(elf, address))
end

--- As `instructions.decode`.
---@param elf perfbpf.symbols.Elf
---@param range perfbpf.symbols.Bounds
---@return perfbpf.symbols.Instruction[]? list
---@return integer|string size
function outline.decode(elf, range)
  local code = range.size <= LARGEST_PART and elf:read_at(range.start, range.size)
  if not code then
    return nil, "it is longer than 1 MiB, or than its file"
  end
  return instructions.decode(elf.machine, code, range.start)
end

---@class perfbpf.symbols.Walk
---@field elf perfbpf.symbols.Elf
---@field parts perfbpf.symbols.Bounds[] the function's own, and then those that it is found to lead to
---@field list perfbpf.symbols.Instruction[] of all the parts so far
---@field is_go boolean

---@param walk perfbpf.symbols.Walk
---@param address integer
---@return boolean
local function holds(walk, address)
  for _, part in ipairs(walk.parts) do
    if math.ult(address - part.start, part.size) then
      return true
    end
  end
  return false
end

---@param walk perfbpf.symbols.Walk
---@param address integer
---@return string
local function place_of(walk, address)
  return ("offset %#x"):format(walk.elf:offset_of(address) or 0)
end

--- A tail call gives up the frame first, so a jump that keeps it stays in the function.
---@param walk perfbpf.symbols.Walk
---@param jump perfbpf.symbols.Instruction whose target lies outside the parts so far
---@return string? problem
local function follow_jump(walk, jump)
  local elf, name = walk.elf, walk.elf:function_at(jump.target)
  local is_cold = name and name:find("%.cold") or elf:has_frame_at(jump.address)
  local part = is_cold and #walk.parts < MOST_PARTS and outline.range_at(elf, jump.target)
  if not part then
    return ("it leaves by a jump, at %s"):format(place_of(walk, jump.address))
  end
  table.insert(walk.parts, part)
  return nil
end

--- A switch may be the only way into the cold part. Go's compiler makes no indirect tail calls.
---@param walk perfbpf.symbols.Walk
---@param jump perfbpf.symbols.Instruction
---@return string? problem
local function follow_switch(walk, jump)
  local elf = walk.elf
  if not (jump.flow == "table" or walk.is_go or elf:has_frame_at(jump.address)) then
    return ("it may leave by an indirect jump, at %s"):format(place_of(walk, jump.address))
  end
  local _, following = eh_frame.range_at(elf, walk.parts[1].start)
  if following and not holds(walk, following.start)
    and ((elf:function_at(following.start) or ""):find("%.cold") or elf:has_frame_at(following.start)) then
    table.insert(walk.parts, following)
  end
  return nil
end

---@param walk perfbpf.symbols.Walk
---@param part perfbpf.symbols.Bounds
---@return string? problem
local function walk_part(walk, part)
  local list, size = outline.decode(walk.elf, part)
  if not list then
    return size --[[@as string]]
  elseif size < part.size then
    return ("the instruction at %s cannot be decoded"):format(place_of(walk, part.start + size))
  end
  local runs_on = true
  for _, instruction in ipairs(list) do
    local flow, problem = instruction.flow, nil
    if instruction.target and not holds(walk, instruction.target) then
      problem = follow_jump(walk, instruction)
    elseif flow == "indirect" or flow == "table" then
      problem = follow_switch(walk, instruction)
    end
    if problem then
      return problem
    elseif flow ~= "filler" then
      runs_on = GOES_ON[flow] == true
    end
    table.insert(walk.list, instruction)
  end
  return runs_on and "it runs on past its end" or nil
end

--- A jump into the middle of an instruction shows that data was taken for code.
---@param walk perfbpf.symbols.Walk
---@return string? problem
local function check_targets(walk)
  local is_start = {}
  for _, instruction in ipairs(walk.list) do
    is_start[instruction.address] = true
  end
  for _, instruction in ipairs(walk.list) do
    if instruction.target and not is_start[instruction.target] then
      return ("the jump at %s leads into an instruction"):format(place_of(walk, instruction.address))
    end
  end
  return nil
end

--- All the instructions of a function, if it decodes whole and its only exits are returns.
---@param elf perfbpf.symbols.Elf
---@param start integer
---@param is_go boolean Go's compiler made it
---@return perfbpf.symbols.Instruction[]? list
---@return string? problem
function outline.whole(elf, start, is_go)
  local range = outline.range_at(elf, start)
  if not range or range.start ~= start then
    return nil, "no symbol or unwind table gives its bounds"
  end
  local walk = { elf = elf, parts = { range }, list = {}, is_go = is_go }
  for _, part in ipairs(walk.parts) do
    local problem = walk_part(walk, part)
    if problem then
      return nil, problem
    end
  end
  local problem = check_targets(walk)
  return not problem and walk.list or nil, problem
end

return outline
