-- Lowers `ctx.NAME` and `ctx.retval`: a function's argument or result, with its C type.
local c = require "perfbpf.types.c"
local by_value = require "perfbpf.compiler.by_value"
local ctx = require "perfbpf.compiler.builtins.ctx"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local notes = require "perfbpf.util.notes"
local pointers = require "perfbpf.compiler.pointers"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local arguments = {}

--- A function at one probe.
---@class perfbpf.compiler.Signature
---@field prototype perfbpf.Prototype
---@field places perfbpf.compiler.Whereabouts[] of its parameters
---@field result? perfbpf.compiler.Whereabouts
---@field space "kernel"|"user"

--- What a name means at one probe.
---@class perfbpf.compiler.Meaning
---@field type perfbpf.Type
---@field where perfbpf.compiler.Whereabouts
---@field is_result? boolean

local READ_HELPERS = { kernel = "probe_read_kernel", user = "probe_read_user" }
local DEEPEST_POINTER = 8
local HAS_BUILTIN = { pid = true, tid = true, cpu = true, time = true, comm = true }

--- It is nil if the function has no such name. `retval` is the result only where there is one to read.
---@param signature perfbpf.compiler.Signature
---@param name string
---@param has_returned boolean
---@return perfbpf.compiler.Meaning?
function arguments.meaning(signature, name, has_returned)
  local prototype, found = signature.prototype, nil
  if has_returned and name == "retval" then
    return prototype.result and { type = prototype.result, where = signature.result, is_result = true }
  end
  for index, parameter in ipairs(prototype.parameters) do
    if parameter.name == name then
      local where = found and { problem = "several arguments have that name" } or signature.places[index]
      found = { type = parameter.type, where = where }
    end
  end
  return found
end

---@param described perfbpf.Type
---@return string
local function key_of_type(described)
  local parts = {}
  while described.target and #parts < DEEPEST_POINTER do
    described = described.target()
    parts[#parts + 1] = c.has_qualifier(described, "__user") and "user" or "*"
  end
  local is_scalar = not described.target and (described.kind == "int" or described.kind == "bool")
  parts[#parts + 1] = is_scalar
    and ("%s %d %s %s"):format(described.kind, described.size, described.signed, c.is_character(described))
    or ("%p"):format(c.plain(described))
  return table.concat(parts, " ")
end

---@param part perfbpf.compiler.Part
---@return string
local function key_of_part(part)
  local sum = ("%s%+d"):format(part.register or part.word and "word " .. part.word or "", part.addend)
  return part.in_memory and ("%d bytes at %s"):format(part.size, sum) or sum
end

--- Equal for two probes only if the same code reads the value at both. Their types must be kept alive.
---@param meaning perfbpf.compiler.Meaning?
---@return string
function arguments.key(meaning)
  if not meaning then
    return "absent"
  elseif meaning.where.problem then
    return "unknown"
  end
  local where = meaning.where
  local parts = { key_of_type(meaning.type), tostring(where.is_indirect), where.is_doubtful and "?" or "" }
  for _, part in ipairs(where) do
    parts[#parts + 1] = ("%d:%d:%s"):format(part.offset, part.size, key_of_part(part))
  end
  return table.concat(parts, ", ")
end

---@param lowering perfbpf.compiler.Lowering
---@param part perfbpf.compiler.Part
---@return perfbpf.compiler.Operand
local function sum_of(lowering, part)
  local base = part.register and ctx.saved(lowering, part.register) or 0
  return integers.alu(lowering.graph, "add", base, part.addend)
end

---@param lowering perfbpf.compiler.Lowering
---@param part perfbpf.compiler.Part of up to 8 bytes
---@param space "kernel"|"user"
---@return perfbpf.compiler.Operand
local function read_part(lowering, part, space)
  if not part.in_memory then
    return sum_of(lowering, part)
  end
  local value, status = memory.peek(lowering.graph, READ_HELPERS[space], sum_of(lowering, part), part.size)
  lowering:check(status, "==", 0, "an argument in memory could not be read")
  return value
end

--- Gives a function that reads a part. Once the function has returned, an argument is what its entry saved.
---@param lowering perfbpf.compiler.Lowering
---@param meaning perfbpf.compiler.Meaning
---@param space "kernel"|"user"
---@return fun(part: perfbpf.compiler.Part): perfbpf.compiler.Operand
local function reader(lowering, meaning, space)
  local context = lowering.context
  return function(part)
    if part.word then
      return meaning.is_result and context.result(lowering) or context.argument(lowering, part.word)
    elseif meaning.is_result or not context.result or not part.register then
      return read_part(lowering, part, space)
    end
    return context.replay(lowering, key_of_part(part), function(entry)
      return read_part(entry, part, space)
    end)
  end
end

---@param described perfbpf.Type
---@return boolean
local function is_scalar(described)
  return described.kind == "int" or described.kind == "bool"
end

--- Why a value cannot be read, and what to do instead, as clauses.
---@param meaning perfbpf.compiler.Meaning
---@param has_returned boolean
---@return string? problem
---@return string|false|nil remedy false where the bare registers are no help either
local function problem_of(meaning, has_returned)
  local described, where = meaning.type, meaning.where
  local lies_in_memory = where.is_indirect or #where == 1 and where[1].in_memory
  if described.kind == "float" or described.machine_kind and described.machine_kind ~= "integer" then
    return ("it is a %s, and the kernel has no floats"):format(described.name or "vector"), false
  elseif described.kind == "bytes" then
    return ("it has %d bytes, and an integer has 8"):format(described.size)
  elseif where.problem then
    return where.problem, where.remedy
  elseif not where[1] then
    return described.size > 0 and "none of it is in a register that a probe can read" or "it is empty"
  elseif has_returned and lies_in_memory and not meaning.is_result and not is_scalar(described) then
    return "it is passed in memory, which the function may have changed", "read it at the function's entry"
  end
  return nil
end

---@param lowering perfbpf.compiler.Lowering
---@param signature perfbpf.compiler.Signature
---@param name string
---@param has_returned boolean
local function refuse_unknown(lowering, signature, name, has_returned)
  local prototype, names = signature.prototype, {}
  for _, parameter in ipairs(prototype.parameters) do
    names[#names + 1] = parameter.name
  end
  local spelt = text.printable(c.spell_prototype(prototype))
  if signature.space == "user" and not (prototype.result or prototype.parameters[1]) then
    spelt = spelt .. ", as every function seems to be under -g1 or -gline-tables-only,"
  end
  if name == "retval" then
    lowering:refuse(has_returned and "ctx.retval: %s returns nothing"
      or "ctx.retval: %s has not returned yet; use a uretprobe, a kretprobe or an fexit", spelt)
  end
  if has_returned and prototype.result then
    names[#names + 1] = "retval"
  end
  local question, hint = suggest.phrase(suggest.nearest(name, names)), ""
  if question then
    hint = "; " .. question
  elseif HAS_BUILTIN[name] then
    hint = ("; use k.%s()"):format(name)
  end
  lowering:refuse("%s has no argument '%s'%s", spelt, name, text.printable(hint))
end

---@param lowering perfbpf.compiler.Lowering
---@param signature perfbpf.compiler.Signature
---@param name string
---@param problem string
---@param remedy string|false|nil
local function refuse_unreadable(lowering, signature, name, problem, remedy)
  if remedy == nil then
    local builtin = name == "retval" and "k.retval()" or "k.arg(n)"
    remedy = builtin .. " and k.register(name) give the bare registers"
  end
  if remedy then
    problem = problem .. "; " .. remedy
  end
  lowering:refuse("ctx.%s of %s cannot be read: %s", name, text.printable(signature.prototype.name or "?"),
    text.printable(problem))
end

---@type perfbpf.bpf.Companion
local function note_doubt(attachment)
  notes.add(attachment.link.notes, "an argument is read by name inside optimised code, where only DWARF "
    .. "tells its place, and compilers make rare mistakes in that; to be sure, probe the function's start")
  return true
end

---@param lowering perfbpf.compiler.Lowering
---@param signature perfbpf.compiler.Signature
---@param name string
---@return perfbpf.compiler.Value
function arguments.lower(lowering, signature, name)
  local has_returned, space = lowering.context.result ~= nil, signature.space
  local meaning = arguments.meaning(signature, name, has_returned)
  if not meaning then
    return refuse_unknown(lowering, signature, name, has_returned)
  end
  local described, where = meaning.type, meaning.where
  local problem, remedy = problem_of(meaning, has_returned)
  if problem then
    refuse_unreadable(lowering, signature, name, problem, remedy)
  elseif where.is_doubtful then
    table.insert(lowering.companions, note_doubt)
  end
  local read, first = reader(lowering, meaning, space), where[1]
  if where.is_indirect then
    return pointers.at(lowering, described, read(first), space)
  elseif first.in_memory and first.size == described.size and not is_scalar(described) then
    return pointers.at(lowering, described, sum_of(lowering, first), space)
  end
  local scattered = { type = described, where = where, space = space, name = "ctx." .. name }
  return by_value.assemble(lowering, scattered, read)
end

return arguments
