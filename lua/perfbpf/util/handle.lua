-- The behaviour that all handles written in Lua share.
local check = require "perfbpf.util.check"
local hooks = require "perfbpf.util.hooks"
local notes = require "perfbpf.util.notes"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local handle = {}

--- What all handles have. A handle owns something that must be released, and works with `<close>`.
---@class perfbpf.Handle
---@field closed boolean? true once the handle is closed
---@field notes string[]? a sentence for each fallback that was taken
---@field close fun(self): true releases the handle; it is safe to call twice

--- `core.enclose`, which the core hands in.
---@type fun(fn: function): function
handle.enclose_function = function(fn) return fn end

---@param class table
---@param name any
---@param value any
local function watch_new_method(class, name, value)
  rawset(class, name, type(value) == "function" and hooks.watch_method(value) or value)
end

--- Puts methods of any class inside the boundary that the functions of `pb` have. That suits all that
--- parse, sort, print or block, and none that is called for each event.
---@param class table
---@param ... string their names; none means all
function handle.enclose(class, ...)
  for _, name in ipairs(... and { ... } or suggest.keys(class)) do
    if ... or type(class[name]) == "function" then
      class[name] = handle.enclose_function(class[name])
    end
  end
end

--- `set[1]` and `reader[1] = x` raise, where they would give nil and make a Lua field. The check is on
--- the class's own metatable, so finding a method or a field costs nothing more.
---@param class table
---@param noun string
local function forbid_indexing(class, noun)
  local function check_name(_, key)
    if type(key) ~= "string" then
      check.raise("this %s is no table, and has no item [%s]; call its methods", noun, check.describe(key))
    end
  end
  function class.__newindex(self, key, value)
    check_name(self, key)
    rawset(self, key, value)
  end
  class.closed = false -- which every call looks for
  setmetatable(class, { __index = check_name, __newindex = hooks.watch_method and watch_new_method })
end

--- Makes `class` a metatable with close, __close and __tostring. The class supplies `release(self)`
--- and `describe(self)`. It needs no __gc of its own: the C handles that it holds have one.
---@param class table
---@param noun string what messages call it
---@return fun(value: any): any check_open gives the value, or raises unless it is an open handle
function handle.define(class, noun)
  class.__index, class.__name = class, "perfbpf." .. noun
  local check_class = check.instance_of(class, noun)

  function class.close(self)
    if not check_class(self).closed then
      self.closed = true
      class.release(self)
    end
    return true
  end
  class.__close = class.close

  class.__tostring = handle.enclose_function(function(self)
    local description = self.closed and noun .. " (closed)" or class.describe(self)
    return text.lines(description .. notes.render(self.notes))
  end)
  forbid_indexing(class, noun)

  return function(value)
    if getmetatable(value) ~= class or value.closed then
      check_class(value)
      check.raise("attempt to use a closed %s", noun)
    end
    return value
  end
end

---@class perfbpf.Guard
---@field held table[]
local Guard = {}
Guard.__index = Guard

--- Holds a handle, and passes its arguments on so that it can wrap a call that may be refused.
---@generic T
---@param held T
---@param ... any
---@return T, any ...
function Guard:hold(held, ...)
  if held then
    self.held[#self.held + 1] = held
  end
  return held, ...
end

--- Gives up the handles, which then stay open.
---@return table[]
function Guard:release()
  local held = self.held
  self.held = {}
  return held
end

function Guard:__close()
  handle.close_all(self:release())
end

--- For `local guard <close> = handle.guard()`: closes what it holds on every early exit.
---@return perfbpf.Guard
function handle.guard()
  return setmetatable({ held = {} }, Guard)
end

--- For `local _ <close> = handle.finally(fn)`.
---@param fn function
---@return table
function handle.finally(fn)
  return setmetatable({}, { __close = function() fn() end })
end

--- Closes handles, the last one first.
---@param handles table[]
function handle.close_all(handles)
  for index = #handles, 1, -1 do
    handles[index]:close()
  end
end

--- One user's share of something. It ends when it is closed or collected.
---@class perfbpf.Lease
---@field subject any nil once it has ended
---@field package give_back fun(subject: any)
local Lease = {}
Lease.__index = Lease

function Lease:close()
  local subject = self.subject
  if subject then
    self.subject = nil
    self.give_back(subject)
  end
end
Lease.__close, Lease.__gc = Lease.close, Lease.close

--- Something that is opened for its first lease, and closed after its last.
---@class perfbpf.Share
---@field subject any nil while it is not open
---@field lease fun(): perfbpf.Lease?, string?, integer?

--- The collector may end a lease at any allocation, so code that needs the subject to stay open holds one.
--- As the script ends, a lease is collected before all that `open` made, which is older.
---@param open fun(): table?, string?, integer?
---@param close fun(subject: any)
---@param settle? fun(subject: any) runs as each lease ends, while the subject is open
---@return perfbpf.Share
function handle.shared(open, close, settle)
  local share, users = {}, {}

  local function give_back(subject)
    local _ <close> = handle.finally(function()
      users[subject] = users[subject] - 1
      if users[subject] == 0 then
        users[subject] = nil
        if share.subject == subject then
          share.subject = nil
        end
        close(subject)
      end
    end)
    if settle then
      settle(subject)
    end
  end

  function share.lease()
    local lease = { give_back = give_back } -- first, as making it may collect the last of the others
    if not share.subject then
      local opened, message, code = open()
      if not opened then
        return nil, message, code
      end
      share.subject = opened
    end
    lease.subject, users[share.subject] = share.subject, (users[share.subject] or 0) + 1
    return setmetatable(lease, Lease)
  end

  return share
end

return handle
