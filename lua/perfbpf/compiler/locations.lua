-- Reads bytes and strings from the kernel's or a program's memory. A read that fails ends the run.
local integers = require "perfbpf.compiler.integers"
local strings = require "perfbpf.compiler.strings"

local locations = {}

---@alias perfbpf.compiler.Space "kernel"|"user"

--- Where some data is.
---@class perfbpf.compiler.Location
---@field address perfbpf.compiler.Operand
---@field space perfbpf.compiler.Space
---@field may_be_user? boolean Most kernels' BTF lacks `__user`, so the address decides: see `pointers.value`.
---@field whole string what it is a part of, for the note on reads that fail

---@class perfbpf.compiler.PointedString: perfbpf.compiler.String
---@field address perfbpf.compiler.Operand see Lowering:address

local alu = integers.alu
local WHY_UNREAD = {
  kernel = "its address is not in kernel memory; if it is a __user pointer, pass it through k.cast, "
    .. "and if a __percpu one, add a CPU's offset first",
  user = "its address is bad, or its page is not resident and a program cannot wait for it",
}

---@param place perfbpf.compiler.Location
---@param what string
---@return string
local function unread(place, what)
  return ("%s could not be read: %s"):format(what, WHY_UNREAD[place.may_be_user and "user" or place.space])
end

--- Negative if an address is the kernel's. On x86-64 the highest bit tells; arm64 may have a tag in the
--- highest byte, and there the next bit does.
---@param lowering perfbpf.compiler.Lowering
---@param address perfbpf.compiler.Operand
---@return perfbpf.compiler.Operand
local function kernel_sign(lowering, address)
  return alu(lowering.graph, "shl", address, lowering.options.arch == "aarch64" and 8 or 0)
end

--- The address for a helper. Some arm64 processors let those for kernel memory read the current process's
--- too, although the address may be another's: it becomes 0, so that the read fails as it does elsewhere.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Location
---@return perfbpf.compiler.Operand
local function source_of(lowering, place)
  if lowering.options.arch ~= "aarch64" or place.space ~= "kernel" or place.may_be_user then
    return place.address
  end
  local graph = lowering.graph
  return alu(graph, "band", place.address, alu(graph, "sar", kernel_sign(lowering, place.address), 63))
end

--- Copies some bytes to a buffer. The run ends if that fails.
---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Location
---@param size integer
---@return perfbpf.compiler.Place
function locations.fetch(lowering, place, size)
  local graph = lowering.graph
  local source, buffer = source_of(lowering, place), graph:buffer(size)
  local function try(space)
    local status = graph:call("probe_read_" .. space, graph:address(buffer), size, source)
    return graph:assume(status, "==", 0)
  end
  local failed = try(place.space)
  if place.may_be_user then
    local succeeded = graph.block
    graph.block, failed.rare = failed, true
    failed = try("user")
    graph:join { succeeded, graph.block }
  end
  lowering:fail_at(failed, unread(place, place.whole))
  return buffer
end

---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Location
---@param space perfbpf.compiler.Space
---@param limit? integer
---@return perfbpf.compiler.String
local function fetch_string(lowering, place, space, limit)
  local graph = lowering.graph
  local text = strings.read(lowering, ("probe_read_%s_str"):format(space), source_of(lowering, place), limit)
  ---@cast text perfbpf.compiler.PointedString
  lowering:fail_at(graph:assume(0, "<=", text.read.to), unread(place, "a string"))
  -- Being unstable, it is read here and not where it is stored, which is too late to end the run.
  text.tested, text.unstable, text.address = { [text.read] = graph.block }, true, place.address
  return text
end

---@param lowering perfbpf.compiler.Lowering
---@param place perfbpf.compiler.Location
---@param described perfbpf.Type an array of characters, or the first of them
---@return perfbpf.compiler.String
function locations.read_string(lowering, place, described)
  local graph = lowering.graph
  local limit = described.kind == "string" and not described.flexible and described.size + 1 or nil
  if place.may_be_user then
    local in_kernel = graph:assume(0, "<=", kernel_sign(lowering, place.address))
    local text = fetch_string(lowering, place, "user", limit)
    lowering:also(graph.block, text)
    graph.block = in_kernel
  end
  return fetch_string(lowering, place, place.space, limit)
end

return locations
