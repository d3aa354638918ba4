-- What must run beside a link for its program to work, such as the reader of the lines that it prints.
-- Most belong to a map's description, so that only what the finished program uses is started.
local handle = require "perfbpf.util.handle"

local companions = {}

--- A link that has just been attached.
---@class perfbpf.bpf.Attachment
---@field link perfbpf.Link
---@field specs perfbpf.event.Spec[]
---@field target perfbpf.system.Target
---@field options perfbpf.bpf.ProbeOptions

--- Gives a true value, or a refusal. What is to close with the link goes to `link:own`.
---@alias perfbpf.bpf.Companion fun(attachment: perfbpf.bpf.Attachment): any, string?, integer?

--- What must not miss even the first run, and so starts before the link is attached. Gives a true value, or
--- a refusal. What is to close with the link goes to the guard.
---@alias perfbpf.bpf.Preparation
---| fun(target: perfbpf.system.Target, options: table, guard: perfbpf.Guard): any, string?, integer?

---@alias perfbpf.bpf.Companions { [integer]: perfbpf.bpf.Companion, preparations: perfbpf.bpf.Preparation[] }

---@param compiled perfbpf.compiler.Compiled
---@return perfbpf.bpf.Companions
function companions.of(compiled)
  local list = { preparations = {}, table.unpack(compiled.companions) }
  for _, described in ipairs(compiled.maps) do
    list[#list + 1] = described.companion
    list.preparations[#list.preparations + 1] = described.prepare
  end
  return list
end

--- Runs each of the programs' preparations once.
---@param programs perfbpf.Program[]
---@param target perfbpf.system.Target
---@param options table the link's
---@param guard perfbpf.Guard
---@return true?, string?, integer?
function companions.prepare(programs, target, options, guard)
  local is_done = {}
  for _, program in ipairs(programs) do
    for _, prepare in ipairs(program.companions.preparations) do
      if not is_done[prepare] then
        is_done[prepare] = true
        local prepared, message, code = prepare(target, options, guard)
        if not prepared then
          return nil, message, code
        end
      end
    end
  end
  return true
end

--- Starts each of the programs' companions once. A refusal closes the link.
---@param programs perfbpf.Program[]
---@param attachment perfbpf.bpf.Attachment
---@return perfbpf.Link?, string?, integer?
function companions.start(programs, attachment)
  local guard <close> = handle.guard()
  local link, is_started = guard:hold(attachment.link), {}
  for _, program in ipairs(programs) do
    for _, companion in ipairs(program.companions) do
      if not is_started[companion] then
        is_started[companion] = true
        local started, message, code = companion(attachment)
        if not started then
          return nil, message, code
        end
      end
    end
  end
  guard:release()
  return link
end

return companions
