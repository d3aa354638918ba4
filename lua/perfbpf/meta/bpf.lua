---@meta
-- The C core's functions from src/bpf.

---@class perfbpf.core
local core = {}

---@class perfbpf.core.Map: perfbpf.core.Handle
---@field set_layouts fun(self, key: perfbpf.core.Layout, value: perfbpf.core.Layout, cpus: table)
---@field lookup fun(self, key: string): any, string?, integer?
---@field take fun(self, key: string): any, string?, integer?
---@field update fun(self, key: string, value: string, flags?: integer): true?, string?, integer?
---@field delete fun(self, key: string): true?, string?, integer?
---@field next_key fun(self, key: string?): string?, string?, integer?
---@field entries fun(self, deleting?: boolean): function?, string?, integer?
---@field clear fun(self): true?, string?, integer?
---@field read fun(self, offset: integer, size: integer): string?, string?, integer?
---@field write fun(self, offset: integer, bytes: string): true?, string?, integer?
---@field info fun(self): perfbpf.MapInfo
---@field fileno fun(self): integer

---@class perfbpf.core.Object: perfbpf.core.Handle
local Object = {}

---@class perfbpf.core.ObjectMap
---@field name string
---@field type string
---@field fd integer negative unless the map has been created
---@field key_size integer
---@field value_size integer
---@field max_entries integer
---@field flags integer
---@field key_type_id integer
---@field value_type_id integer
---@field is_section boolean it holds global variables
---@field is_pinned boolean

---@param position integer
---@return perfbpf.core.ObjectMap?
function Object:map(position) end

---@class perfbpf.core.ObjectProgram
---@field name string
---@field section string its SEC() name
---@field fd integer negative unless the program has been loaded
---@field is_on boolean
---@field takes_stacks boolean known once it is loaded, when the functions that it calls are part of it
---@field can_return_zero boolean likewise

---@param position integer
---@return perfbpf.core.ObjectProgram?
function Object:program(position) end

---@return string?
function Object:btf() end

---@param map integer
---@param property string see src/bpf/object_settings.c
---@param value integer
---@return true?, string?, integer?, string? log
function Object:set_map_property(map, property, value) end

---@param map integer
---@param path string?
---@return true?, string?, integer?, string? log
function Object:set_pin_path(map, path) end

---@param program integer
---@param is_on boolean
---@return true?, string?, integer?, string? log
function Object:set_autoload(program, is_on) end

---@param program integer
---@param name string
---@return true?, string?, integer?, string? log
function Object:set_attach_target(program, name) end

---@param map integer
---@param offset integer
---@param bytes string
function Object:set_initial(map, offset, bytes) end

---@return true?, string?, integer?, string? log
function Object:load() end

---@param program integer
---@return perfbpf.core.Handle?, string?, integer?, string? log
function Object:attach(program) end

---@param program integer
---@param pid integer
---@param path string
---@param provider string
---@param name string
---@return perfbpf.core.Handle?, string?, integer?, string? log
function Object:attach_usdt(program, pid, path, provider, name) end

---@param bytes string
---@param name string
---@return perfbpf.core.Object?, string?, integer?, string? log
function core.bpf_open_object(bytes, name) end

--- Takes the fd over.
---@param fd perfbpf.core.Fd
---@return perfbpf.core.Map?, string?, integer?
function core.bpf_map(fd) end

---@param request table
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_create_map(request) end

---@param request table
---@return perfbpf.core.Fd?, string?, integer?, string? log
function core.bpf_load_program(request) end

---@param module string
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_open_module_btf(module) end

---@param program perfbpf.core.Fd|integer
---@return perfbpf.ProgramInfo?, string?, integer?
function core.bpf_program_info(program) end

---@param program perfbpf.core.Fd
---@param context string?
---@param data string?
---@param count integer?
---@return integer? result
---@return integer|string nanoseconds_or_message
---@return integer? errno
function core.bpf_run_program(program, context, data, count) end

---@param program perfbpf.core.Fd
---@param name? string nil for a program whose load fields say where it goes
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_attach_raw_tracepoint(program, name) end

---@param program perfbpf.core.Fd
---@param event integer its file descriptor
---@param cookie integer
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_attach_perf_event(program, event, cookie) end

---@param program perfbpf.core.Fd
---@param sites { offset: integer, semaphore: integer, cookie: integer }[]
---@param on_return boolean
---@param path string
---@param pid integer 0 for every process
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_attach_uprobes(program, sites, on_return, path, pid) end

---@param program perfbpf.core.Fd
---@param sites { symbol: string?, offset: integer?, cookie: integer }[]
---@param on_return boolean
---@param by_symbol boolean otherwise each offset is an address
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_attach_kprobes(program, sites, on_return, by_symbol) end

---@param program perfbpf.core.Fd
---@param scope string? a `union bpf_iter_link_info`
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_attach_iterator(program, scope) end

--- Runs the iterator once, and gives all that it writes.
---@param link perfbpf.core.Fd
---@return string?, string?, integer?
function core.bpf_read_iterator(link) end

--- While it is open, the kernel examines the instructions under the file's new uprobes.
---@param path string
---@return perfbpf.core.Handle?, string?, integer?
function core.map_probed_file(path) end

--- Closes them side by side, so that their waits for the kernel overlap.
---@param descriptors perfbpf.core.Fd[]
function core.close_together(descriptors) end

---@param id integer
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_map_by_id(id) end

---@param id integer
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_program_by_id(id) end

---@param path string
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_open_pinned(path) end

---@param fd integer
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_duplicate(fd) end

---@param bytes string
---@return perfbpf.core.Fd?, string?, integer?
function core.bpf_load_btf(bytes) end

---@param fd integer
---@param path string
---@return true?, string?, integer?
function core.bpf_pin(fd, path) end

---@return integer[]?, string?, integer?
function core.bpf_program_ids() end
