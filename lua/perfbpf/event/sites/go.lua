-- Probes on Go's functions. One whose stack is too small has it moved to a larger one, and then starts
-- over, so a probe on its first instruction would fire twice.
local go = require "perfbpf.symbols.go"
local outline = require "perfbpf.symbols.outline"

local go_sites = {}

local IS_PLAIN = { next = true, filler = true }

--- The jump back to the function's start, if the code at an address makes one call and then takes that.
---@param list perfbpf.symbols.Instruction[] a function's
---@param address integer
---@return perfbpf.symbols.Instruction?
local function retry_from(list, address)
  local has_called = false
  for _, instruction in ipairs(list) do
    if instruction.address >= address and not IS_PLAIN[instruction.flow] then
      if has_called or instruction.flow ~= "call" then
        local starts_over = instruction.flow == "jump" and instruction.target == list[1].address
        return has_called and starts_over and instruction or nil
      end
      has_called = true
    end
  end
  return nil
end

--- Finds the branches with which a function begins, and which it takes when its stack is too small.
---@param list perfbpf.symbols.Instruction[] a function's
---@return integer passed the address after them, where the stack and the arguments are still as they came
---@return perfbpf.symbols.Instruction? retry the jump with which it starts over
function go_sites.stack_check(list)
  local passed, found = list[1].address, nil
  for index, instruction in ipairs(list) do
    if not IS_PLAIN[instruction.flow] then
      local retry = instruction.flow == "branch" and retry_from(list, instruction.target)
      if not (retry and list[index + 1]) then
        break
      end
      passed, found = list[index + 1].address, retry
    end
  end
  return passed, found
end

--- Whether a function jumps back to its start, other than after growing its stack.
---@param list perfbpf.symbols.Instruction[] a function's
---@param is_go boolean
---@return boolean
function go_sites.loops_to_start(list, is_go)
  local retry = is_go and select(2, go_sites.stack_check(list))
  for _, instruction in ipairs(list) do
    if instruction.target == list[1].address and instruction ~= retry then
      return true
    end
  end
  return false
end

--- Says in a site whether it is in Go code. Where Go's table cannot be read, all the file is taken for that.
---@param elf perfbpf.symbols.Elf of a Go program
---@param site perfbpf.event.Site
function go_sites.describe(elf, site)
  local functions = go.table_of(elf)
  if functions then
    site.go = functions:function_at(elf:address_of(site.offset) --[[@as integer]])
  else
    site.go = {}
  end
end

--- Moves a site at a function's start to where each call passes once.
---@param elf perfbpf.symbols.Elf
---@param site perfbpf.event.Site in Go code
---@param request perfbpf.event.Request
function go_sites.skip_stack_check(elf, site, request)
  local address = elf:address_of(site.offset) --[[@as integer]]
  local range = outline.range_at(elf, address)
  if range and range.start ~= address then
    return
  end
  local list, problem = nil, "its bounds are unknown" ---@type table?, any
  if range then
    list, problem = outline.decode(elf, range)
  end
  if not (list and list[1]) then
    table.insert(request.fallbacks, ("a call of '%s' hits twice when Go grows its stack, as %s")
      :format(request.name, list and "it cannot be decoded" or problem))
    return
  end
  site.offset = site.offset + go_sites.stack_check(list) - address
  if go_sites.loops_to_start(list, true) then
    table.insert(request.fallbacks, ("'%s' starts with a loop, so each round hits"):format(request.name))
  end
end

return go_sites
