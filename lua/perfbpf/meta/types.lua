---@meta
-- The C core's functions from src/types.

---@class perfbpf.core
local core = {}

---@class perfbpf.core.Layout
---@field decode fun(self, bytes: string): any
---@field encode fun(self, value: any, what?: string): string
---@field size fun(self): integer
---@field has fun(self, path: string): boolean

---@class perfbpf.core.Btf: perfbpf.core.Handle
---@field record fun(self, id: integer): string? a `struct btf_type` and what follows it
---@field text fun(self, offset: integer): string? nil when empty
---@field find fun(self, name: string, kind: integer): integer?
---@field count fun(self): integer
---@field has_signed_enum fun(self): boolean
---@field write_c fun(self, path: string): true?, string?, integer?

--- `kinds` has a bit for each kind of BTF type. A search gives the id and name of the first after `after`.
---@class perfbpf.core.BtfFile: perfbpf.core.Handle
---@field record fun(self, id: integer): string? nil for an id of its base's
---@field text fun(self, offset: integer): string? nil when empty
---@field find fun(self, name: string, kinds: integer, after: integer): integer?, string?
---@field find_part fun(self, part: string, kinds: integer, after: integer): integer?, string?
---@field find_enumerator fun(self, name: string): integer? the id of the enum that has it
---@field first_id fun(self): integer
---@field is_whole fun(self): boolean whether every record is complete, and of a known kind
---@field has_signed_enum fun(self): boolean

---@param path string
---@param base? perfbpf.core.BtfFile the kernel's, for a module's split BTF
---@param in_pieces? boolean read the kernel's as where it cannot be mapped
---@return perfbpf.core.BtfFile?, string?, integer?
function core.btf_file(path, base, in_pieces) end

---@param described perfbpf.Type
---@return perfbpf.core.Layout
function core.layout(described) end

---@param bytes_or_id? string|integer bytes or an id; by default the kernel's own types
---@return perfbpf.core.Btf?, string?, integer?
function core.btf(bytes_or_id) end
