---@meta
-- The C core's functions from src/sym.

---@class perfbpf.core
local core = {}

---@class perfbpf.symbols.Symbol
---@field name string as linked, without its version
---@field address integer
---@field size integer 0 if unknown
---@field type "function"|"ifunc"|"object"|"other"
---@field binding "global"|"weak"|"local"
---@field version string?
---@field default boolean false for a version that only older programs link to
---@field is_go boolean? set where globs are matched

---@class perfbpf.symbols.Segment
---@field type integer
---@field flags integer
---@field offset integer
---@field address integer
---@field size integer in the file
---@field memory_size integer with the zeros that follow, as in .bss

---@class perfbpf.symbols.Section
---@field name string
---@field type integer
---@field offset integer
---@field address integer
---@field size integer
---@field link integer

---@class perfbpf.core.ElfHeader
---@field type integer
---@field machine integer
---@field entry integer
---@field bits integer
---@field order "<"|">"

---@class perfbpf.core.SymbolTable
---@field at fun(self, address: integer): string?, integer, string? name, start, version or module
---@field function_at fun(self, address: integer): string?, integer, integer name, start, size
---@field variable_at fun(self, address: integer): string?, integer, integer name, start, size
---@field list fun(self, name?: string): perfbpf.symbols.Symbol[]
---@field functions_with fun(self, part: string): perfbpf.symbols.Symbol[] in their names, or else mangled
---@field count fun(self): integer

--- `last_from` gives the start and size of the last function that starts at or before an address, and
--- then those of the table's next entry.
---@class perfbpf.core.FunctionBounds
---@field last_from fun(self, address: integer): integer?, integer, integer?, integer

---@class perfbpf.core.ElfFile: perfbpf.core.Handle
---@field fileno fun(self): integer
---@field header fun(self): perfbpf.core.ElfHeader
---@field segments fun(self): perfbpf.symbols.Segment[]
---@field sections fun(self): perfbpf.symbols.Section[]
---@field read fun(self, offset: integer, size: integer): string?
---@field symbols fun(self, dynamic: boolean): perfbpf.core.SymbolTable?
---@field source_line fun(self, address: integer): string?, integer?
---@field frame_rule fun(self, at: integer, debug: boolean?): perfbpf.core.FrameRule?, perfbpf.core.FrameKind?
---@field frame_base fun(self, address: integer): integer?, integer? DWARF's register (-1 for none), offset

---@param path string
---@param name string what messages call it
---@return perfbpf.core.ElfFile?, string?, integer?
function core.elf_open(path, name) end

---@param bytes string
---@param name string what messages call it
---@return perfbpf.core.ElfFile?, string?, integer?
function core.elf_from_bytes(bytes, name) end

---@param bytes string
---@param checksum integer of the bytes before them; 0 at the start
---@return integer
function core.crc32(bytes, checksum) end

---@param bytes string
---@return string? unpacked
---@return string? problem such as "is damaged"
function core.unpack_xz(bytes) end

--- Passes over entries that it cannot read.
---@param bytes string of a little-endian .eh_frame
---@param address integer of its first byte
---@param word_size integer
---@return perfbpf.core.FunctionBounds
function core.parse_eh_frame(bytes, address, word_size) end

---@param text string
---@param with_hidden? boolean keep the functions whose addresses read as 0
---@return perfbpf.core.SymbolTable
function core.parse_kallsyms(text, with_hidden) end

--- The lines of a perf map, numbered from 1. `at` gives the newest at an address: its name, its start,
--- whether the name there has changed after the first `since` entries, and its number.
---@class perfbpf.core.PerfMapIndex
---@field add fun(self, text: string, only_news?: boolean) takes the well-formed lines that end in a newline;
--- with `only_news`, not those that would change no answer
---@field at fun(self, address: integer, since?: integer): string?, integer, boolean, integer
---@field extent fun(self, number: integer): integer, integer start, size
---@field count fun(self): integer

---@return perfbpf.core.PerfMapIndex
function core.perf_map_index() end

---@param name string
---@return string? demangled nil unless it is a C++ name
function core.demangle(name) end

---@param name string
---@param is_bare? boolean leave out generic arguments, and the brackets round an inherent impl's type
---@return string? demangled nil unless it is a well-formed v0 name, and of at most 64 KiB when demangled
---@return string suffix such as ".llvm.123", or empty
function core.demangle_rust(name, is_bare) end

---@return boolean
function core.has_demangler() end

---@return boolean available
---@return string? reason why not, with the remedy
function core.has_libdw() end

--- Needs libdw.
---@param file string|integer an ELF file's bytes, or its descriptor
---@param shared string|integer|nil likewise, of the file that its .gnu_debugaltlink names
---@param addresses integer[] in rising order
---@param inline boolean whether to find inlined calls too
---@return perfbpf.symbols.Position[] positions
---@return boolean is_whole false if the DWARF is damaged
function core.dwarf_positions(file, shared, addresses, inline) end

--- Gives nothing without libcapstone.
---@param code string of x86-64
---@return string? lengths a byte for each instruction, up to the first that it does not know
function core.instruction_lengths(code) end
