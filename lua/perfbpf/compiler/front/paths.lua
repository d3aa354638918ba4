-- The abstract states of a path-sensitive analysis. Each path through a function carries its own types,
-- so `if v then` needs no narrowing: the path on which v is nil simply never enters. Paths join as soon
-- as their values have the same shapes, that is, differ only in what a BPF register can hold.
local copy = require "perfbpf.util.copy"
local boxed = require "perfbpf.compiler.boxed"
local objects = require "perfbpf.compiler.objects"
local values = require "perfbpf.compiler.values"

local paths = {}

---@class perfbpf.compiler.Path
---@field block perfbpf.compiler.Block
---@field registers table<integer, perfbpf.compiler.Value>
---@field heap table<table, table> the fields of tables and cells, which are copied on writing
---@field open? integer the first register of a list of values whose length the code does not state
---@field top? integer its last register

--- A path's live values in a fixed order, as three parallel lists with one item for each slot.
---@class perfbpf.compiler.Slots
---@field owners (table|false)[] the table or cell that holds the value, or false for a register
---@field keys any[] the field's key or the register's number; false for the slot that introduces an owner
---@field values perfbpf.compiler.Value[]
---@field exact table<table|false, boolean> the owners whose fields never share a shape with other kinds

-- Beyond this many shapes, nil, booleans and integers share one, with a tag to tell them apart.
local MOST_EXACT_SHAPES = 4
local SCALARS = { ["nil"] = true, bool = true, int = true, mixed = true }
local NONE = {}
local kind_of = values.kind

--- A table that has this field is not joined with one in which some other field is nil instead.
paths.JOINS_EXACTLY = {}

--- The field of a table that has been stored in a pb.table: the entry, which takes its place from then on.
paths.MOVED_TO = {}

--- What stands for a value on a path.
---@param path perfbpf.compiler.Path
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function paths.resolve(path, value)
  local fields = path.heap[value]
  return fields and fields[paths.MOVED_TO] or value
end

paths.copy = copy

---@param path perfbpf.compiler.Path
---@param block perfbpf.compiler.Block
---@return perfbpf.compiler.Path
function paths.fork(path, block)
  return {
    block = block, registers = copy(path.registers), heap = copy(path.heap),
    open = path.open, top = path.top,
  }
end

---@param path perfbpf.compiler.Path
---@param owner table a table or a cell
---@param key any
---@param value perfbpf.compiler.Value
function paths.set_field(path, owner, key, value)
  if not owner.has[key] then
    owner.keys[#owner.keys + 1] = key
    owner.has[key] = true
  end
  path.heap[owner] = copy(path.heap[owner])
  path.heap[owner][key] = value
end

--- Whether a register is part of a list of unstated length, such as the results of `g()` in `f(g())`.
---@param path perfbpf.compiler.Path
---@param register integer
---@return boolean
local function in_open_list(path, register)
  return path.top ~= nil and register >= path.open and register <= path.top
end

--- Makes a plain local again of each captured one that no closure still holds. Otherwise a closure
--- that is made in one branch would keep that branch's path from ever joining the others.
---@param path perfbpf.compiler.Path
---@param live table<integer, boolean>
---@param roots table[]
local function release_cells(path, live, roots)
  local cells, seen = {}, {}
  for number, value in next, path.registers do
    if kind_of(value) == "cell" then
      cells[number] = value
    end
  end
  if not next(cells) then
    return
  end
  local function visit(value)
    if type(value) == "table" and not seen[value] then
      seen[value] = true
      for _, reached in next, path.heap[value] or value.upvalues or NONE do
        visit(reached)
      end
    end
  end
  for number, value in next, path.registers do
    if live[number] or in_open_list(path, number) then
      -- A cell's own register does not count as holding it, but the cell's contents may.
      if cells[number] then
        visit(path.heap[value][1])
      else
        visit(value)
      end
    end
  end
  for _, root in ipairs(roots) do
    visit(root)
  end
  for number, cell in next, cells do
    if not seen[cell] then
      path.registers[number] = path.heap[cell][1]
    end
  end
end

--- Lists the live registers, and all that they or the callers can reach.
---@param path perfbpf.compiler.Path
---@param live table<integer, boolean>
---@param roots table[]
---@return perfbpf.compiler.Slots
function paths.slots(path, live, roots)
  local owners, keys, held = {}, {}, {}
  local seen, exact, count = {}, {}, 0
  release_cells(path, live, roots)
  local add
  local function visit(value)
    if type(value) ~= "table" or seen[value] then
      return
    end
    seen[value] = true
    for _, reached in ipairs(value.upvalues or NONE) do
      visit(reached)
    end
    if path.heap[value] then
      exact[value] = path.heap[value][paths.JOINS_EXACTLY] == true
      add(value, false, value)
      for _, key in ipairs(value.keys) do
        add(value, key, path.heap[value][key])
      end
    end
  end
  function add(owner, key, value)
    count = count + 1
    owners[count], keys[count], held[count] = owner, key, values.or_nil(value)
    visit(value)
  end
  local numbers = {}
  for number in next, live do
    numbers[#numbers + 1] = number
  end
  for number, value in next, path.registers do
    if not live[number] and (in_open_list(path, number) or kind_of(value) == "cell") then
      numbers[#numbers + 1] = number
    end
  end
  table.sort(numbers)
  for _, number in ipairs(numbers) do
    add(false, number, path.registers[number])
  end
  for _, root in ipairs(roots) do
    visit(root)
  end
  return { owners = owners, keys = keys, values = held, exact = exact }
end

---@param value perfbpf.compiler.Value
---@param loose boolean? nil, booleans and integers all have one shape
---@return string
local function shape_of(value, loose)
  local kind = kind_of(value)
  if value == values.NOTHING then
    return "nothing"
  elseif SCALARS[kind] and loose then
    return "scalar"
  elseif kind == "int" or kind == "bool" then
    return kind
  elseif type(value) == "string" then
    return ("%q"):format(value)
  elseif kind == "mixed" or kind == "nil" then
    return kind .. (value.tags or value.tag)
  elseif kind == "memory" and value.in_map then
    return ("%p+%d"):format(value.type, value.offset)
  elseif kind == "boxed" then
    return ("%p"):format(value.value or value.class)
  elseif kind == "loop" then
    return ("%d,%d,%d,%p"):format(value.index, value.last, value.step, value.limit)
  end
  return ("%p"):format(value)
end

--- Paths with equal shapes can join, and their slots line up.
---@param slots perfbpf.compiler.Slots
---@param loose? boolean
---@return string
function paths.shape(slots, loose)
  local parts = {}
  for index, value in ipairs(slots.values) do
    local owner = slots.owners[index]
    parts[index] = (owner and "" or slots.keys[index]) .. shape_of(value, loose and not slots.exact[owner])
  end
  return table.concat(parts, " ")
end

--- Any scalar in the form of a mixed value, which is a tagged union.
---@param value perfbpf.compiler.Value
---@return integer tags a bit for each tag that it may have
---@return perfbpf.compiler.Operand tag
---@return perfbpf.compiler.Operand bits
local function tagged(value)
  local kind = kind_of(value)
  if kind == "mixed" then
    return value.tags, value.tag, value.bits
  elseif kind == "nil" then
    return 1 << value.tag, value.tag, 0
  elseif kind == "bool" then
    return 1 << values.BOOLEAN_TAG, values.BOOLEAN_TAG, values.bit(value)
  end
  return 1 << values.INTEGER_TAG, values.INTEGER_TAG, value
end

--- The value that is `choices[i]` when the run comes from `blocks[i]`: Graph:choose for any kind of value.
---@param graph perfbpf.compiler.Graph
---@param blocks perfbpf.compiler.Block[]
---@param choices perfbpf.compiler.Value[] of one shape, and not all the same
---@return perfbpf.compiler.Value
local function choose(graph, blocks, choices)
  local first = choices[1]
  if kind_of(first) == "memory" then
    local bases = {}
    for index, choice in ipairs(choices) do
      bases[index] = choice.base
    end
    local view = copy(first)
    view.base = graph:choose(blocks, bases)
    if view.base ~= first.base then
      objects.choose(graph, view, blocks, choices)
    end
    return view
  elseif kind_of(first) == "boxed" then
    return boxed.choose(graph, blocks, choices)
  elseif not SCALARS[kind_of(first)] then
    return first
  end
  local all_tags, tags, bits = 0, {}, {}
  for index, choice in ipairs(choices) do
    local own
    own, tags[index], bits[index] = tagged(choice)
    all_tags = all_tags | own
  end
  local chosen = graph:choose(blocks, bits)
  local has_one_tag = all_tags & (all_tags - 1) == 0
  if all_tags == 1 << values.INTEGER_TAG then
    return chosen
  elseif all_tags == 1 << values.BOOLEAN_TAG then
    return values.boolean(chosen)
  elseif has_one_tag then
    return first -- every choice is the same kind of nil
  end
  return { kind = "mixed", tags = all_tags, tag = graph:choose(blocks, tags), bits = chosen }
end

--- The path that holds just these slots.
---@param slots perfbpf.compiler.Slots
---@param block perfbpf.compiler.Block
---@return perfbpf.compiler.Path
function paths.from_slots(slots, block)
  local registers, heap = {}, {}
  for index, value in ipairs(slots.values) do
    local owner, key = slots.owners[index], slots.keys[index]
    if not owner then
      registers[key] = value
    elseif key == false then
      heap[owner] = {}
    else
      heap[owner][key] = value
    end
  end
  return { block = block, registers = registers, heap = heap }
end

---@param graph perfbpf.compiler.Graph
---@param group perfbpf.compiler.Path[]
---@param slots_of table<perfbpf.compiler.Path, perfbpf.compiler.Slots>
---@return perfbpf.compiler.Path
local function join(graph, group, slots_of)
  local blocks, slots = {}, slots_of[group[1]]
  for index, path in ipairs(group) do
    blocks[index] = path.block
  end
  for slot, first in ipairs(slots.values) do
    local choices, differs = {}, false
    for index, path in ipairs(group) do
      choices[index] = slots_of[path].values[slot]
      differs = differs or choices[index] ~= first
    end
    if differs then
      slots.values[slot] = choose(graph, blocks, choices)
    end
  end
  graph:join(blocks)
  local joined = paths.from_slots(slots, graph.block)
  joined.open, joined.top = group[1].open, group[1].top
  return joined
end

---@param arrived perfbpf.compiler.Path[]
---@param slots_of table<perfbpf.compiler.Path, perfbpf.compiler.Slots>
---@param loose boolean
---@return perfbpf.compiler.Path[][]
local function group_by_shape(arrived, slots_of, loose)
  local groups, by_shape = {}, {}
  for _, path in ipairs(arrived) do
    local shape = paths.shape(slots_of[path], loose) .. "/" .. (path.top or "")
    if not by_shape[shape] then
      by_shape[shape] = {}
      groups[#groups + 1] = by_shape[shape]
    end
    table.insert(by_shape[shape], path)
  end
  return groups
end

--- Joins what can be joined of the paths that have reached one operation.
---@param graph perfbpf.compiler.Graph
---@param arrived perfbpf.compiler.Path[]
---@param live table<integer, boolean>
---@param roots table[]
---@return perfbpf.compiler.Path[]
function paths.merge(graph, arrived, live, roots)
  local slots_of, merged = {}, {}
  for _, path in ipairs(arrived) do
    slots_of[path] = paths.slots(path, live, roots)
  end
  local groups = group_by_shape(arrived, slots_of, false)
  if #groups > MOST_EXACT_SHAPES then
    groups = group_by_shape(arrived, slots_of, true)
  end
  for index, group in ipairs(groups) do
    merged[index] = #group == 1 and group[1] or join(graph, group, slots_of)
  end
  return merged
end

--- Replaces a value wherever a path holds it.
---@param path perfbpf.compiler.Path
---@param old perfbpf.compiler.Value
---@param new perfbpf.compiler.Value
local function substitute(path, old, new)
  for number, held in next, path.registers do
    if held == old then
      path.registers[number] = new
    end
  end
  for owner, fields in next, path.heap do
    for key, held in next, fields do
      if held == old then
        paths.set_field(path, owner, key, new)
      end
    end
  end
end

--- Splits a path into one on which a pointer is nil, and one on which it is not.
---@param graph perfbpf.compiler.Graph
---@param path perfbpf.compiler.Path
---@param pointer perfbpf.compiler.Boxed
---@return perfbpf.compiler.Path[]
local function split_pointer(graph, path, pointer)
  local null = paths.fork(path, boxed.assume_present(graph, pointer))
  local other, present = paths.fork(path, graph.block), copy(pointer)
  present.is_present = true
  substitute(null, pointer, values.ABSENT)
  substitute(other, pointer, present)
  return { null, other }
end

--- Splits a path into one for each thing that a mixed value, or a pointer, may be.
---@param graph perfbpf.compiler.Graph
---@param path perfbpf.compiler.Path
---@param mixed perfbpf.compiler.Value
---@return perfbpf.compiler.Path[]
function paths.split(graph, path, mixed)
  if mixed.kind == "boxed" then
    return split_pointer(graph, path, mixed)
  end
  local cases = {}
  for tag = 0, values.INTEGER_TAG do
    if mixed.tags >> tag & 1 == 1 then
      -- The last tag needs no test: it is all that is left.
      local is_last = mixed.tags >> tag == 1
      local rest = graph.block
      if not is_last then
        rest = graph:assume(mixed.tag, "==", tag)
      end
      local case = paths.fork(path, graph.block)
      local value = values.NILS[tag] or mixed.bits
      if tag == values.BOOLEAN_TAG then
        value = values.boolean(value)
      end
      substitute(case, mixed, value)
      cases[#cases + 1] = case
      graph.block = rest
    end
  end
  return cases
end

return paths
