-- The types and functions of the running kernel and of its modules, from their BTF.
local btf = require "perfbpf.types.btf"
local c = require "perfbpf.types.c"
local core = require "perfbpf.native"
local declared = require "perfbpf.types.declared_btf"
local errno = require "perfbpf.util.errno"
local suggest = require "perfbpf.util.suggest"

local kernel = {}

--- Where the kernel publishes its BTF.
kernel.directory = "/sys/kernel/btf"

local KINDS = btf.KINDS
local FUNCTIONS, TYPEDEFS = 1 << KINDS.FUNCTION, 1 << KINDS.TYPEDEF
local TAGGED = {
  struct = 1 << KINDS.STRUCT, union = 1 << KINDS.UNION, enum = 1 << KINDS.ENUM | 1 << KINDS.ENUM64,
}
local UNTAGGED = TYPEDEFS | 1 << KINDS.INT | 1 << KINDS.FLOAT
local TRACEPOINT_PREFIX = "btf_trace_"

-- Weak, as many searches leave megabytes of a file in memory. A type keeps its file alive.
---@type table<string, perfbpf.types.DeclaredBtf?>
local opened = setmetatable({}, { __mode = "v" })

---@param name string
---@return perfbpf.Type?
local function define(name)
  return (kernel.type(name))
end

---@return perfbpf.types.DeclaredBtf?, string?, integer?
local function open_vmlinux()
  local path = kernel.directory .. "/vmlinux"
  local file, message, code = opened[path], nil, nil
  if not file then
    file, message, code = declared.open(path, define)
  end
  if code == errno.ENOENT then
    return nil, ("the kernel does not describe its types, since %s is missing: use a kernel built with "
      .. "CONFIG_DEBUG_INFO_BTF=y, and in a container mount /sys"):format(path), code
  elseif not file then
    return nil, "cannot read the kernel's types from " .. message, code
  end
  opened[path] = file
  return file
end

--- Calls `visit` with the kernel's BTF and then with each module's, until it gives something. Modules are
--- read afresh each time, since they come and go.
---@generic T
---@param visit fun(file: perfbpf.types.DeclaredBtf): T?
---@return T?, string?, integer? nothing at all if no call gave anything
local function search(visit)
  local vmlinux, message, code = open_vmlinux()
  if not vmlinux then
    return nil, message, code
  end
  local found = visit(vmlinux)
  if found then
    return found
  elseif not vmlinux.native:is_whole() then
    return nil, ("cannot read all of %s/vmlinux: it is damaged, or needs a newer perfbpf")
      :format(kernel.directory), errno.EILSEQ
  end
  local modules
  modules, message, code = core.list_directory(kernel.directory)
  if not modules then
    return nil, message, code
  end
  table.sort(modules)
  for _, module in ipairs(modules) do
    if module ~= "vmlinux" then
      local file
      file, message, code = declared.open(kernel.directory .. "/" .. module, define, vmlinux)
      if file then
        file.module = module
        found = visit(file)
        if found then
          return found
        end
      elseif code ~= errno.ENOENT then -- that one has just been unloaded
        return nil, "cannot read a module's types from " .. message, code
      end
    end
  end
  return nil
end

--- Iterates over the ids of a file's types that have a name.
---@param file perfbpf.types.DeclaredBtf
---@param name string
---@param kinds integer
---@return fun(_: nil, id: integer): integer?
---@return nil
---@return integer
local function ids_named(file, name, kinds)
  return function(_, id) return (file.native:find(name, kinds, id)) end, nil, 0
end

--- Iterates over the ids and names of a file's types whose names hold a text.
---@param file perfbpf.types.DeclaredBtf
---@param part string
---@param kinds integer
---@return function
---@return nil
---@return integer
local function ids_holding(file, part, kinds)
  return function(_, id) return file.native:find_part(part, kinds, id) end, nil, 0
end

local LISTED = { ["function"] = FUNCTIONS, tracepoint = TYPEDEFS, typedef = UNTAGGED }

--- The names of the kernel's and its modules' things of one kind, each once, in no order.
---@param kind "function"|"tracepoint"|"struct"|"union"|"enum"|"typedef"
---@param part? string only names that hold this text, which is quicker
---@return string[]?, string?, integer?
function kernel.names(kind, part)
  local names, is_listed = {}, {}
  local prefix = kind == "tracepoint" and TRACEPOINT_PREFIX or ""
  local kinds = LISTED[kind] or TAGGED[kind]
  part = part or ""
  if part:find("\0", 1, true) then
    return names
  end
  local _, message, code = search(function(file)
    for _, name in ids_holding(file, part, kinds) do
      if not is_listed[name] and name:sub(1, #prefix) == prefix and name:find(part, #prefix + 1, true) then
        names[#names + 1], is_listed[name] = name:sub(#prefix + 1), true
      end
    end
  end)
  if message then
    return nil, message, code
  end
  return names
end

--- The refusal of a name that is not there.
---@param what string
---@param name string
---@param kind string as for `kernel.names`
---@return nil, string, integer
local function unknown(what, name, kind)
  local hint = suggest.hint(name, kernel.names(kind) or {})
  return nil, ("the kernel and its loaded modules have no %s '%s'%s"):format(what, name, hint), errno.ENOENT
end

--- Tells apart types of one name: C allows one in each source file.
---@param described perfbpf.Type
---@return string
local function outline(described)
  local parts = { described.kind, described.size, tostring(described.signed) }
  for _, field in ipairs(described.fields or {}) do
    parts[#parts + 1] = ("%s@%d"):format(field.name, field.offset)
  end
  return table.concat(parts, " ") .. table.concat(suggest.keys(described.values or {}), " ")
end

--- The different types of one name in a file.
---@param file perfbpf.types.DeclaredBtf
---@param name string
---@param kinds integer
---@return perfbpf.Type[]?
local function types_named(file, name, kinds)
  local all = {}
  for id in ids_named(file, name, kinds) do
    all[#all + 1] = file:type(id)
  end
  if #all < 2 then
    return all[1] and all
  end
  local different, is_seen = {}, {}
  for _, described in ipairs(all) do
    local key = outline(described)
    -- An enum that is only declared has no values.
    if not is_seen[key] and not (described.values and next(described.values) == nil) then
      different[#different + 1], is_seen[key] = described, true
    end
  end
  return different[1] and different or { all[1] }
end

--- The kernel's own types of that name, or else those of all the modules that have one.
---@param name string
---@param kinds integer
---@return perfbpf.Type[]?, string?, integer?
local function candidates(name, kinds)
  local in_modules, is_seen = {}, {}
  local found, message, code = search(function(file)
    local named = types_named(file, name, kinds)
    if not file.module then
      return named
    end
    for _, described in ipairs(named or {}) do
      local key = outline(described)
      if not is_seen[key] then
        in_modules[#in_modules + 1], is_seen[key] = described, true
      end
    end
  end)
  if message then
    return nil, message, code
  end
  return found or in_modules
end

---@param text string such as "struct sock", "pid_t" or "struct cache#2"
---@return perfbpf.Type?, string?, integer?
local function find_type(text)
  local name = c.split_name(text, TAGGED)
  local found, message, code = candidates(name.bare, TAGGED[name.keyword] or UNTAGGED)
  if not found then
    return nil, message, code
  elseif found[1] then
    return c.choose(found, name, "the kernel")
  end
  for _, other in ipairs(suggest.keys(TAGGED)) do
    if (candidates(name.bare, TAGGED[other]) or {})[1] then
      local question = suggest.phrase { other .. " " .. name.bare }
      return nil, ("the kernel has no type '%s'; %s"):format(name.spelling, question), errno.ENOENT
    end
  end
  return unknown(name.keyword or "type", name.bare, name.keyword or "typedef")
end

--- A type by its C name, such as "struct sock", "pid_t", "struct sock *" or "u8[6]".
---@param text string
---@return perfbpf.Type?, string?, integer?
function kernel.type(text)
  local found, message, code = c.parse(text, find_type)
  if not found then
    return nil, message, code or errno.EINVAL
  end
  return found
end

--- `struct task_struct`. There is only one, so this spares the search for others of its name.
---@return perfbpf.Type?, string?, integer?
function kernel.task()
  local found, message, code = search(function(file)
    local id = file.native:find("task_struct", TAGGED.struct, 0)
    return id and file:type(id)
  end)
  if found or message then
    return found, message, code
  end
  return unknown("struct", "task_struct", "struct")
end

--- An enum by its name, or else by the name of one of its values, as many enums have none.
---@param name string such as "pid_type" or "TCP_ESTABLISHED"
---@return perfbpf.Type?, string?, integer?
function kernel.enum(name)
  local holder = name:find("^[%w_]+$") and search(function(file)
    local id = not file.native:find(name, TAGGED.enum, 0) and file.native:find_enumerator(name)
    return id and file:type(id) or nil
  end)
  if holder then
    return holder
  end
  local named, message, code = kernel.type("enum " .. name)
  if named and not named.values then
    return nil, ("'enum %s' is no enum"):format(name), errno.EINVAL
  end
  return named, message, code
end

--- A prototype, with what the kernel needs to attach a program to it.
---@class perfbpf.KernelPrototype: perfbpf.Prototype
---@field id integer of the function in BTF, or of a tracepoint's `btf_trace_` typedef
---@field module? string whose BTF has that id; nil for the kernel's own

---@param file perfbpf.types.DeclaredBtf
---@param id integer
---@return perfbpf.KernelPrototype
local function prototype_at(file, id)
  local record = file:record(id)
  local prototype = file:prototype(file:record(record.size)) --[[@as perfbpf.KernelPrototype]]
  prototype.name, prototype.id, prototype.module = record.name, id, file.module
  return prototype
end

---@param file perfbpf.types.DeclaredBtf
---@param name string
---@return perfbpf.KernelPrototype?
local function function_in(file, name)
  local id = file.native:find(name, FUNCTIONS, 0)
  return id and prototype_at(file, id)
end

--- A refusal does not name the nearest functions, which takes long: `kernel.names` has them.
---@param name string
---@param module? string look only in this module
---@return perfbpf.KernelPrototype?, string?, integer?
function kernel.prototype(name, module)
  local found, message, code = search(function(file)
    local is_searched = not name:find("\0", 1, true) and (not module or file.module == module)
    return is_searched and function_in(file, name) or nil
  end)
  if found or message then
    return found, message, code
  end
  return nil, ("the kernel's BTF describes no function '%s'"):format(name), errno.ENOENT
end

--- The prototypes of many functions, in one pass. Those that BTF does not describe are left out.
---@param names string[]
---@return table<string, perfbpf.KernelPrototype>?, string?, integer?
function kernel.prototypes(names)
  local is_wanted, found = {}, {}
  for _, name in ipairs(names) do
    is_wanted[name] = true
  end
  local _, message, code = search(function(file)
    for id, name in ids_holding(file, "", FUNCTIONS) do
      if is_wanted[name] then
        found[name], is_wanted[name] = prototype_at(file, id), nil
      end
    end
    return next(is_wanted) == nil or nil
  end)
  if message then
    return nil, message, code
  end
  return found
end

-- The typedef names no parameters, but these functions do. The last exists only for the first tracepoint
-- of a class, and the first only since Linux 6.5.
local NAMING_PREFIXES = { "__probestub_", "__traceiter_", "__bpf_trace_" }

---@param file perfbpf.types.DeclaredBtf
---@param name string
---@return perfbpf.KernelPrototype?
local function tracepoint_in(file, name)
  local id = file.native:find(TRACEPOINT_PREFIX .. name, TYPEDEFS, 0)
  local pointer = id and file:type(id)
  local unnamed = pointer and pointer.target and pointer.target().prototype
  if not unnamed then
    return nil
  end
  local parameters = unnamed.parameters
  for _, prefix in ipairs(NAMING_PREFIXES) do
    local named = function_in(file, prefix .. name)
    if named and #named.parameters == #parameters then
      parameters = named.parameters
      break
    end
  end
  -- The first parameter is the tracer's own.
  return { name = name, id = id, module = file.module, parameters = { table.unpack(parameters, 2) } }
end

--- The arguments of a raw tracepoint.
---@param name string such as "sched_switch"
---@return perfbpf.KernelPrototype?, string?, integer?
function kernel.tracepoint(name)
  local found, message, code = search(function(file)
    return not name:find("\0", 1, true) and tracepoint_in(file, name) or nil
  end)
  if found or message then
    return found, message, code
  end
  return unknown("raw tracepoint", name, "tracepoint")
end

return kernel
