---@meta
-- The C core's functions from src/base and src/sys.

---@class perfbpf.core
local core = {}

---@class perfbpf.core.Handle
---@field close fun(self): true
---@field is_closed fun(self): boolean

---@class perfbpf.core.Fd: perfbpf.core.Handle
---@field fileno fun(self): integer

---@class perfbpf.core.FileStatus
---@field kind "file"|"directory"|"other"
---@field executable boolean
---@field size integer
---@field device integer
---@field inode integer
---@field uid integer
---@field modified integer nanoseconds since 1970
---@field changed integer likewise, of its contents or its metadata; no call can set it back

---@param root string
---@param hint fun(name: any, choices: table): string
---@param tidy fun(message: string): string
function core.set_up_errors(root, hint, tidy) end

--- A function that calls `fn` in the C locale, tidies its refusal, and makes Ctrl-C a plain interruption.
---@param fn function it calls any function of the script's through `call_script`
---@param runs_argument? boolean a function among its arguments is one that it calls
---@return function
function core.enclose(fn, runs_argument) end

---@param tell fun(sentence: string) hears of a call that succeeded although it ran out of descriptors
function core.set_up_notes(tell) end

---@param metatable table for every record, key and value that is decoded to a table
function core.set_up_printing(metatable) end

--- Calls a function of the script's, in the script's locale.
---@param fn function
---@param ... any
---@return any ...
function core.call_script(fn, ...) end

--- Serves the Lua layer from bytecode, except for files that have changed since the build.
---@param directory string where perfbpf.lua is, with its last slash
function core.use_precompiled(directory) end

--- For EMFILE it also records the shortage, which the boundary then names.
---@param errno integer
---@return string
function core.strerror(errno) end

---@param path string
---@return string[]? names unsorted
---@return string? message
---@return integer? errno
function core.list_directory(path) end

--- Opens a file or a directory, read-only.
---@param path string
---@return perfbpf.core.Fd?, string?, integer?
function core.open_path(path) end

--- Makes a private directory.
---@param template string a path that ends in XXXXXX
---@return string?, string?, integer?
function core.make_temporary_directory(template) end

--- Makes a private directory, and those above it, unless they are there.
---@param path string
---@return true?, string?, integer?
function core.make_directories(path) end

---@param target string
---@param path string of the symbolic link
---@return true?, string?, integer?
function core.make_link(target, path) end

---@param path string
---@return string?, string?, integer?
function core.read_link(path) end

---@param path string
---@return string?, string?, integer?
function core.real_path(path) end

---@param path string
---@return perfbpf.core.FileStatus?, string?, integer?
function core.stat(path) end

---@param fd integer
---@return boolean
function core.is_terminal(fd) end

--- Flushes standard output, and tells whether any write to it has ever failed.
---@return boolean
function core.has_output_failed() end

--- Replaces this process with the program at the path `words[1]`. It returns only if that fails.
---@param words string[]
---@return nil, string, integer
function core.exec(words) end

---@return integer
function core.getpid() end

---@return integer
function core.gettid() end

--- Of the calling thread.
---@param nice integer
---@return integer? before
---@return string? message
---@return integer? errno
function core.set_nice(nice) end

---@return integer
function core.geteuid() end

---@return integer
function core.page_size() end

---@return integer nanoseconds on CLOCK_MONOTONIC
function core.now() end

---@return integer nanoseconds since 1970, on the clock that stamps files
function core.wall_time() end

---@return string release
---@return string machine
function core.uname() end

---@return table<string, integer> numbers by name, from the headers that the core was built with
function core.syscall_numbers() end

---@param resource "nofile"|"memlock"
---@return integer soft
---@return integer hard
function core.limit(resource) end

--- Closing it kills its process, unless it has been cut.
---@class perfbpf.core.Tether: perfbpf.core.Handle
---@field cut fun(self)

---@param pid integer a child that has not been reaped
---@param as_group boolean? it is to lead a process group, all of which is killed
---@return perfbpf.core.Tether?, string?, integer?
function core.tether(pid, as_group) end

---@param bytes string
---@return string
function core.gzip(bytes) end

--- Writes a file atomically. Links are followed, and devices and pipes are written in place.
---@param path string
---@param contents string
---@return true?, string?, integer?
function core.replace_file(path, contents) end

---@param number integer
---@return string? name such as "ENOENT"
function core.errno_name(number) end

---@param number integer
---@return string? name such as "SIGTERM"
function core.signal_name(number) end

---@param bytes string 4 or 16, in network order
---@return string
function core.ip_text(bytes) end
