-- Where a return probe goes. The kernel's own is much the cheaper, but rewrites the stack; where that does
-- harm, each of the function's return instructions gets a plain probe, "in place".
local demangle = require "perfbpf.symbols.demangle"
local errno = require "perfbpf.util.errno"
local go_sites = require "perfbpf.event.sites.go"
local hazards = require "perfbpf.event.sites.hazards"
local outline = require "perfbpf.symbols.outline"

local returns = {}

local GO = { reason = "Go moves its stacks", is_safe_in_place = true }

--- The function's return instructions. A jump back to its start is a tail call of itself.
---@param elf perfbpf.symbols.Elf
---@param entry perfbpf.event.Site
---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]? sites none if it never returns
---@return string? problem
local function in_place(elf, entry, request)
  if request.is_attr then
    return nil, "it was given as an attr, and not by its name"
  end
  local start = elf:address_of(entry.start) --[[@as integer]]
  local list, problem = outline.whole(elf, start, entry.go ~= nil and entry.go.is_compiled)
  if not list then
    return nil, problem
  elseif go_sites.loops_to_start(list, entry.go ~= nil) then
    return nil, "it jumps back to its start"
  end
  local sites = {}
  for _, instruction in ipairs(list) do
    if instruction.flow == "return" then
      sites[#sites + 1] = {
        offset = elf:offset_of(instruction.address), start = entry.start, size = entry.size, go = entry.go,
        is_return = true, entry = entry.offset,
      }
    end
  end
  return sites
end

---@param elf perfbpf.symbols.Elf
---@param start integer
---@return string
local function name_of(elf, start)
  local name = elf:function_at(start)
  return name and ("'%s'"):format(demangle.short(name))
    or ("the function at %#x"):format(elf:offset_of(start))
end

--- For a function that the kernel's probe is sure to harm.
---@param elf perfbpf.symbols.Elf
---@param entry perfbpf.event.Site
---@param fatality perfbpf.event.Fatality
---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]?, string?, integer?
local function spare_or_refuse(elf, entry, fatality, request)
  local detail = ""
  if fatality.is_safe_in_place then
    local sites, problem = in_place(elf, entry, request)
    if not (sites and sites[1]) then
      detail = (", and it cannot be probed in place: %s"):format(problem or "it never returns")
    elseif request.options.returns == "kernel" then
      detail = '; give its name, without returns = "kernel", to probe it in place'
    else
      return sites
    end
  end
  if request.glob then
    return nil, "a return probe would break it, as " .. fatality.reason, errno.EOPNOTSUPP
  end
  return nil, ("the kernel's return probe would break the program, as %s%s; a uprobe on its entry is safe")
    :format(fatality.reason, detail), errno.EOPNOTSUPP
end

--- The sites for one function.
---@param elf perfbpf.symbols.Elf
---@param entry perfbpf.event.Site
---@param request perfbpf.event.Request
---@param habits perfbpf.event.Habits?
---@return perfbpf.event.Site[]?, string?, integer?
local function sites_of(elf, entry, request, habits)
  local start, manner = elf:address_of(entry.start) --[[@as integer]], request.options.returns
  local bounds = outline.range_at(elf, start)
  entry.size = bounds and bounds.size
  local fatality = entry.go and GO or hazards.fatality_at(elf, start)
  if fatality then
    return spare_or_refuse(elf, entry, fatality, request)
  elseif not (habits or manner == "in_place") then
    return { entry }
  end
  local sites, problem = in_place(elf, entry, request)
  if sites and (sites[1] or habits and habits.throws) then
    return sites -- a function that never returns may be one that always throws
  elseif habits and request.glob then
    return nil, ("it cannot be probed in place, and with the kernel's return probe %s; give its name, or "
      .. 'returns = "kernel", to take that risk'):format(habits.warning), errno.EOPNOTSUPP
  end
  local sentence = ("%s cannot be probed in place, as %s, so it gets the kernel's return probe")
    :format(name_of(elf, start), problem or "it never returns")
  table.insert(request.fallbacks, habits and ("%s; %s"):format(sentence, habits.warning) or sentence)
  return { entry }
end

--- A file is opened for one target, and a glob asks for each of its functions.
---@type table<perfbpf.symbols.Elf, perfbpf.event.Habits|false>
local known_habits = setmetatable({}, { __mode = "k" })

---@param elf perfbpf.symbols.Elf
---@param target perfbpf.system.Target?
---@return perfbpf.event.Habits?
local function habits_of(elf, target)
  if known_habits[elf] == nil then
    known_habits[elf] = hazards.of_program(elf, target) or false
  end
  return known_habits[elf] or nil
end

--- The sites that see some functions return.
---@param elf perfbpf.symbols.Elf
---@param entries perfbpf.event.Site[]
---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]?, string?, integer?
function returns.find(elf, entries, request)
  local manner, all = request.options.returns, {}
  local habits = manner ~= "kernel" and not entries[1].go and habits_of(elf, request.options.target) or nil
  for _, entry in ipairs(entries) do
    local sites, message, code = sites_of(elf, entry, request, habits)
    if not sites then
      return nil, message, code
    end
    for _, site in ipairs(sites) do
      site.has_many_stacks = manner == "in_place" or habits and habits.has_many_stacks
      all[#all + 1] = site
    end
  end
  if not all[1] then
    local remedy = request.glob and "" or ", so a return probe would never fire; probe its entry"
    return nil, "it never returns" .. remedy, errno.EINVAL
  end
  return all
end

--- What a thread's calls lie on: its one stack, any of several, or a goroutine's, which moves.
---@alias perfbpf.event.Stacks "one"|"many"|"go"

--- What decides how a return that is probed in place is paired with its entry. Go's assembly need not keep
--- its goroutine in a register, and seldom calls what could move its stack.
---@param site perfbpf.event.Site a return's
---@return perfbpf.event.Stacks? stacks nil for the kernel's probe, and with a problem
---@return string? problem why it cannot be paired
function returns.stacks_at(site)
  local go = site.go
  if not site.is_return then
    return nil
  elseif not go then
    return site.has_many_stacks and "many" or "one"
  elseif go.is_compiled == false then
    return "many"
  elseif go.is_compiled and go.passes == "registers" then
    return "go"
  end
  return nil, "its calls cannot be followed while their stacks move, as it has no register for its "
    .. "goroutine; build it with Go 1.18 or later"
end

return returns
