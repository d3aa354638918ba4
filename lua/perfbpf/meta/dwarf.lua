---@meta
-- The C core's reader of DWARF's entries, from src/sym.

---@class perfbpf.core
local core = {}

--- A debugging information entry. An attribute that is there but cannot be read is false.
---@class perfbpf.core.DwarfEntry
---@field id integer
---@field unit integer the id of its unit's entry
---@field tag string as src/sym/dwarf_entries.c names it
---@field name? string|false
---@field type? integer|false
---@field origin? integer|false the abstract entry of which it is an instance
---@field specification? integer|false its declaration
---@field signature? integer|false its definition, in a type unit
---@field import? integer|false
---@field is_artificial? boolean
---@field is_result? boolean of a Go function's parameter
---@field is_declaration? boolean
---@field is_deleted? boolean
---@field is_vector? boolean
---@field is_split? boolean of a unit whose entries are in a .dwo file
---@field lists_calls? boolean
---@field has_location? boolean
---@field producer? string|false
---@field convention? integer|false
---@field language? integer|false
---@field size? integer|false
---@field alignment? integer|false
---@field encoding? integer|false
---@field offset? integer|false
---@field bit_size? integer|false
---@field bits_from_start? integer|false
---@field bits_from_top? integer|false
---@field count? integer|false
---@field lower_bound? integer|false
---@field upper_bound? integer|false
---@field constant? integer|false
---@field virtuality? integer|false
---@field defaulted? integer|false

--- src/sym/dwarf_entries.c and dwarf_search.c describe the methods.
---@class perfbpf.core.DwarfEntries: perfbpf.core.Handle
---@field read fun(self, id: integer): perfbpf.core.DwarfEntry?
---@field children fun(self, id: integer): integer[]
---@field location fun(self, id: integer, address: integer, is_entry: boolean): integer[], boolean?
---@field function_at fun(self, address: integer): integer?, integer?
---@field types_named fun(self, name: string): integer[]
---@field type_names fun(self): table<string, string>
---@field scopes fun(self, id: integer): integer[]
---@field body_start fun(self, id: integer): integer?

--- Needs libdw. It reads all that it needs at once, and keeps no descriptor.
---@param file string|integer an ELF file's bytes, or its descriptor
---@param shared string|integer|nil likewise, of the file that its .gnu_debugaltlink names
---@return perfbpf.core.DwarfEntries? entries nil if the DWARF is damaged
---@return integer size of the memory that it holds
function core.dwarf_entries(file, shared) end
