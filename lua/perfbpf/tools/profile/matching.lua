-- Pairs the frames of two profiles by name, since two builds share neither paths nor addresses.
local text = require "perfbpf.util.text"

local matching = {}

-- What a compiler adds to the name of a function's copy or part, with a number that may change.
local COPIES = { "constprop", "isra", "part", "cold", "lto_priv", "llvm", "__uniq" }

---@param name string
---@return string
local function without_copy_suffix(name)
  for _, word in ipairs(COPIES) do
    name = name:match("^([^.]+)%." .. word .. "%f[.%z]") or name
  end
  return name
end

-- Lua's and Node's functions have their line in their names, which an edit elsewhere moves.
local BEFORE_THE_LINE = { lua = "^(.-) %(.*:%d+%)$", jit = "^(.*):%d+:%d+$" }

---@param frame perfbpf.Frame of one of those kinds
---@return string
local function bare_name(frame)
  return frame.name:match(BEFORE_THE_LINE[frame.kind]) or frame.name
end

--- What one profile has, as far as matching depends on it.
---@class perfbpf.tools.Inventory
---@field threads table<string, true>
---@field builds table<any, string> the name of each file, by its build id or else its status
---@field scripted table<string, perfbpf.Frame|false> by bare name; false where several have it

---@param binary perfbpf.symbols.Binary
---@return any
local function build_of(binary)
  local status = binary.status
  return binary.elf.build_id or status and ("%d %d %d"):format(status.device, status.inode, status.changed)
    or binary.path
end

---@param tree perfbpf.tools.SampleTree
---@return perfbpf.tools.Inventory
local function take_inventory(tree)
  local found, seen = { threads = {}, builds = {}, scripted = {} }, {}
  for node = 1, tree.size do
    local frame, binary = tree.location[node].frame, tree.location[node].binary
    if binary and not seen[binary] then
      seen[binary], found.builds[build_of(binary)] = true, text.base_name(binary.path)
    elseif frame.kind == "thread" then
      found.threads[frame.name] = true
    elseif BEFORE_THE_LINE[frame.kind] and not seen[frame] then
      local name = bare_name(frame)
      seen[frame], found.scripted[name] = true, found.scripted[name] == nil and frame
    end
  end
  return found
end

--- The one name in a set that another lacks; nil if there are none, or several.
---@param names table<string, true>
---@param others table<string, true>
---@return string?
local function only_in(names, others)
  local lacking = {}
  for name in pairs(names) do
    lacking[#lacking + 1] = not others[name] and name or nil
  end
  return #lacking == 1 and lacking[1] or nil
end

--- Gives a function from a frame of either profile to the frame that stands for it in both.
---@param before_tree perfbpf.tools.SampleTree
---@param after_tree perfbpf.tools.SampleTree
---@return fun(frame: perfbpf.Frame, binary: perfbpf.symbols.Binary?): perfbpf.Frame
function matching.new(before_tree, after_tree)
  local before, after = take_inventory(before_tree), take_inventory(after_tree)
  -- Threads are called after their program, which may have been renamed.
  local old, new = only_in(before.threads, after.threads), only_in(after.threads, before.threads)
  local other_threads = old and new and ("%s (was %s)"):format(new, old) or "[other threads]"

  local function common_name(frame, binary)
    local name = frame.name
    if frame.kind == "thread" then
      return before.threads[name] and after.threads[name] and name or other_threads
    elseif BEFORE_THE_LINE[frame.kind] then
      local earlier, later = before.scripted[bare_name(frame)], after.scripted[bare_name(frame)]
      return earlier and later and later.name or name
    elseif frame.unnamed and binary then
      -- Such a function is known by its offset, which means nothing in another build.
      local build = build_of(binary)
      return before.builds[build] and after.builds[build] and ("[%s%s"):format(after.builds[build],
        name:match("%+0x%x+%]$") or "]") or ("[%s]"):format(text.base_name(binary.path))
    end
    -- In Go, "main.cold" is a function of its own.
    local may_be_copy = frame.kind == "kernel" or binary and not binary.elf:has_go()
    return may_be_copy and without_copy_suffix(name) or name
  end

  local shared, known = {}, {}
  return function(frame, binary)
    if not known[frame] then
      local name = common_name(frame, binary)
      local key = frame.kind .. "\0" .. name
      shared[key] = shared[key] or { kind = frame.kind, name = name, module = frame.module }
      known[frame] = shared[key]
    end
    return known[frame]
  end
end

return matching
