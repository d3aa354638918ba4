-- What a file's DWARF declares: its types, and its functions with their prototypes.
local core = require "perfbpf.native"
local debug_files = require "perfbpf.symbols.debug_files"
local dwarf_types = require "perfbpf.types.dwarf"
local elf = require "perfbpf.symbols.elf"
local errno = require "perfbpf.util.errno"

local debug_info = {}

--- It holds no descriptor, and needs no closing.
---@class perfbpf.symbols.DebugInfo
---@field path string
---@field types perfbpf.types.DwarfTypes
---@field tree perfbpf.types.DwarfTree
---@field symbols perfbpf.core.SymbolTable?
local DebugInfo = {}
DebugInfo.__index = DebugInfo

--- One compiled copy of a function.
---@class perfbpf.symbols.Function
---@field entry perfbpf.types.Entry
---@field start integer the address that is called
---@field prototype perfbpf.Prototype
---@field instances (perfbpf.types.Entry|false)[] for each parameter, the entry that has its location
---@field has_others? boolean it also takes what the prototype does not list
---@field result_count integer more than 1 only in Go

---@type table<string, perfbpf.symbols.DebugInfo>
local opened = setmetatable({}, { __mode = "v" })

---@param native perfbpf.core.DwarfEntries
---@param path string
---@param word integer the size of a pointer
---@param symbols perfbpf.core.SymbolTable?
---@return perfbpf.symbols.DebugInfo
function debug_info.new(native, path, word, symbols)
  local types = dwarf_types.new(native, word)
  return setmetatable({ path = path, types = types, tree = types.tree, symbols = symbols }, DebugInfo)
end

---@param file perfbpf.symbols.Elf
---@return perfbpf.symbols.DebugInfo?, string?, integer?
local function read(file)
  local has_libdw, reason = core.has_libdw()
  if not has_libdw then
    return nil, reason, errno.EOPNOTSUPP
  end
  local holder = file:holder_of(".debug_info")
  if not holder then
    local detail = file.debug_problem and (" (%s)"):format(file.debug_problem) or ""
    return nil, ("%s has no DWARF%s; build it with -g, or install its debug symbols (Debian: its -dbgsym or "
      .. "-dbg package)"):format(file.path, detail), errno.ENOENT
  end
  local shared <close>, missing = debug_files.find_shared(holder, file.options, elf.open)
  if missing then
    return nil, ("part of the DWARF of %s is in %s; install that file"):format(file.path, missing),
      errno.ENOENT
  end
  local native, size = core.dwarf_entries(holder:fileno(), shared and shared:fileno())
  if not native or file.order ~= "<" then
    return nil, ("the DWARF of %s is damaged, or in a form that cannot be read here; build it again, or "
      .. "expand it with objcopy --decompress-debug-sections"):format(file.path), errno.ENOEXEC
  end
  collectgarbage("step", size >> 10) -- Lua does not see that memory
  return (debug_info.new(native, file.path, file.bits // 8, file:static_tables()[1]))
end

--- A file is read once for as long as anything holds the result.
---@param file perfbpf.symbols.Elf
---@return perfbpf.symbols.DebugInfo?, string?, integer?
function debug_info.of(file)
  local status = assert(file:status())
  local key = ("%d %d %d %d %s"):format(status.device, status.inode, status.changed, status.size, file.path)
  local known = opened[key]
  if known then
    return known
  end
  local info, message, code = read(file)
  opened[key] = info
  return info, message, code
end

---@param path string
---@param options? perfbpf.symbols.ElfOptions
---@return perfbpf.symbols.DebugInfo?, string?, integer?
function debug_info.open(path, options)
  local file <close>, message, code = elf.open(path, options)
  if not file then
    return nil, message, code
  elseif file.kind == "relocatable" then
    return nil, ("%s is not linked yet; name the program or the library"):format(path), errno.ENOEXEC
  end
  return debug_info.of(file)
end

--- A type by its name, such as "struct node *" or "shapes::Circle".
---@param text string
---@param address? integer of types that share the name, the one that the code there knows is meant
---@return perfbpf.Type?, string?, integer?
function DebugInfo:type(text, address)
  local id = address and self.tree.native:function_at(address)
  local found, message, code = self.types:find(text, self.path, id and self.tree:entry(id).unit)
  if not found then
    return nil, message, code or errno.EINVAL
  end
  return found
end

--- A copy lists its parameters in any order, and may leave some out; its abstract origin has them all.
---@param tree perfbpf.types.DwarfTree
---@param found perfbpf.symbols.Function
---@return perfbpf.types.Entry[] declared
---@return table<perfbpf.types.Entry, perfbpf.types.Entry> instances
local function match_parameters(tree, found)
  local declared, is_variadic = tree:parameters(tree:follow(found.entry, "origin"))
  local instances, is_declared = {}, {}
  found.prototype.is_variadic = is_variadic or nil
  for _, parameter in ipairs(declared) do
    is_declared[parameter] = true
  end
  for _, instance in ipairs((tree:parameters(found.entry))) do
    local origin = tree:follow(instance, "origin")
    instances[origin] = instance
    if not is_declared[origin] then
      declared[#declared + 1], found.has_others = origin, true
    end
  end
  return declared, instances
end

-- gcc declares these for every constructor and destructor of some classes, and passes them to few.
local IS_OPTIONAL = { __in_chrg = true, __vtt_parm = true }

--- The function whose code holds an address.
---@param address integer
---@return perfbpf.symbols.Function?, string?
function DebugInfo:function_at(address)
  local tree, types = self.tree, self.types
  local id, start = tree.native:function_at(address)
  local entry = tree:entry(id)
  if entry.is_split then
    return nil, ("the DWARF of %s is split into .dwo files; build it without -gsplit-dwarf"):format(self.path)
  elseif tree:language(entry) == "assembly" then
    return nil, "this function is written in assembly, which names no arguments"
  elseif not start then
    return nil, ("the DWARF of %s does not describe this function; build its source file with -g")
      :format(self.path)
  end
  local prototype = { name = tree:qualified_name(entry), parameters = {} }
  local found = { entry = entry, start = start, prototype = prototype, instances = {} }
  local declared, instances = match_parameters(tree, found)
  local results = { types:complete(entry.type) }
  results[1] = results[1].kind ~= "void" and results[1] or nil
  for _, parameter in ipairs(declared) do
    local described = types:complete(parameter.type or false)
    if parameter.is_result then
      results[#results + 1] = described
    elseif instances[parameter] or not IS_OPTIONAL[parameter.name] then
      table.insert(prototype.parameters, { name = parameter.name or nil, type = described })
      table.insert(found.instances, instances[parameter] or false)
    end
  end
  prototype.result, found.result_count = results[1], #results
  return found
end

---@param address integer
---@return perfbpf.Prototype?, string?
function DebugInfo:prototype_at(address)
  local found, message = self:function_at(address)
  return found and found.prototype, message
end

return debug_info
