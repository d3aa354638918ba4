-- Every function that the compiler recognises, and the builtin that lowers a call to it.
local ctx = require "perfbpf.compiler.builtins.ctx"
local k = require "perfbpf.compiler.k"
local maps = require "perfbpf.compiler.maps"
local names = require "perfbpf.compiler.builtins.names"
local reading = require "perfbpf.compiler.builtins.reading"
local sampling = require "perfbpf.compiler.builtins.sampling"
local standard = require "perfbpf.compiler.builtins.standard"
local task = require "perfbpf.compiler.builtins.task"

--- Takes the call's arguments and gives its results, as the compiler's values.
---@alias perfbpf.compiler.Builtin fun(lowering: perfbpf.compiler.Lowering, ...: any): ...

--- A builtin whose file is loaded at its first call, as most scripts never make one.
---@param load fun(): table
---@param name string
---@return perfbpf.compiler.Builtin
local function deferred(load, name)
  return function(...) return load()[name](...) end
end

local function pointers() return require "perfbpf.compiler.builtins.pointers" end
local function texts() return require "perfbpf.compiler.builtins.texts" end

---@type table<function, perfbpf.compiler.Builtin>
return {
  [k.pid] = task.pid, [k.tid] = task.tid, [k.ids_in] = task.ids_in,
  [k.global_pid] = task.global_pid, [k.global_tid] = task.global_tid,
  [k.uid] = task.uid, [k.gid] = task.gid, [k.comm] = task.comm, [k.task] = task.task,
  [k.cgroup] = task.cgroup, [k.in_target] = task.in_target,
  [k.cpu] = task.cpu, [k.time] = task.time, [k.random] = task.random,

  [k.arg] = ctx.arg, [k.retval] = ctx.retval,
  [k.probe] = ctx.probe, [k.duration] = ctx.duration,
  [k.register] = ctx.register, [k.ip] = ctx.ip, [k.sp] = ctx.sp,

  [k.stack] = sampling.stack, [k.user_stack] = sampling.user_stack, [k.in_cgroup] = sampling.in_cgroup,
  [k.counter] = sampling.counter, [k.counter_times] = sampling.counter_times,

  [k.read] = reading.read, [k.user_read] = reading.user_read,
  [k.string] = reading.string, [k.user_string] = reading.user_string,
  [k.bytes] = reading.bytes, [k.user_bytes] = reading.user_bytes,

  [k.current] = deferred(pointers, "current"), [k.cast] = deferred(pointers, "cast"),
  [k.user_cast] = deferred(pointers, "user_cast"),
  [k.name] = names.name, [k.address] = names.address,
  [print] = deferred(texts, "print"), [tostring] = deferred(texts, "tostring"),
  [string.format] = deferred(texts, "format"), [table.concat] = deferred(texts, "concat"),

  [k.add] = maps.add, [k.log2] = standard.log2, [k.signed] = standard.signed, [k.ntohs] = standard.ntohs,

  [math.min] = standard.min, [math.max] = standard.max, [math.abs] = standard.abs,
  [math.ult] = standard.ult, [math.floor] = standard.floor, [math.ceil] = standard.ceil,
  [math.tointeger] = standard.tointeger,
  [string.len] = standard.len, [string.sub] = standard.sub, [string.byte] = standard.byte,
  [string.find] = standard.find,
  [table.unpack] = standard.unpack, [select] = standard.select, [type] = standard.type,
  [ipairs] = standard.ipairs, [pairs] = standard.pairs,
  [rawequal] = standard.rawequal, [rawget] = standard.rawget,
  [assert] = standard.assert, [error] = standard.error,
}
