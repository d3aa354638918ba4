-- Fallbacks are never silent: each leaves a sentence on its handle and goes to pb.on_note.
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local text = require "perfbpf.util.text"

local notes = {}

local MOST_REMEMBERED = 1024
local printed, printed_count = {}, 0

--- Is called with each note. The default writes each distinct note to standard error, once; assign your own
--- function to `pb.on_note` to replace it.
---@param sentence string
function notes.print_once(sentence)
  sentence = check.type(sentence, "note", "string")
  if printed[sentence] then
    return
  end
  if printed_count == MOST_REMEMBERED then
    printed, printed_count = {}, 0
  end
  printed[sentence], printed_count = true, printed_count + 1
  io.stderr:write("perfbpf: ", text.message(sentence), "\n")
end

--- The table whose `on_note` hears of notes; `perfbpf` puts one here that calls `pb.on_note`.
---@type { on_note: fun(sentence: string)? }
notes.audience = { on_note = notes.print_once }

--- Records a sentence that pb.on_note has already heard, unless the list has it.
---@param list string[]
---@param sentence string
---@return boolean added
function notes.adopt(list, sentence)
  for _, known in ipairs(list) do
    if known == sentence then
      return false
    end
  end
  list[#list + 1] = sentence
  return true
end

---@param list string[]
---@param sentences string[] that pb.on_note has already heard
function notes.adopt_all(list, sentences)
  for _, sentence in ipairs(sentences) do
    notes.adopt(list, sentence)
  end
end

--- Records a sentence and tells pb.on_note, unless the list already has it.
---@param list string[]
---@param sentence string
function notes.add(list, sentence)
  local listener = notes.adopt(list, sentence) and notes.audience.on_note
  if listener then
    listener(sentence)
  end
end

---@param list string[]
---@param sentences string[]
function notes.add_all(list, sentences)
  for _, sentence in ipairs(sentences) do
    notes.add(list, sentence)
  end
end

--- Records a fallback, or refuses it when `strict`.
---@param list string[]
---@param strict boolean?
---@param sentence string
---@param code? integer the errno of the refusal
---@return true? allowed
---@return string? message
---@return integer? errno
function notes.fallback(list, strict, sentence, code)
  if strict then
    return nil, "strict = true refuses this fallback: " .. sentence, code or errno.EOPNOTSUPP
  end
  notes.add(list, sentence)
  return true
end

--- As `fallback`, for several. It stops at the first that is refused.
---@param list string[]
---@param strict boolean?
---@param sentences string[]
---@return true?, string?, integer?
function notes.fallbacks(list, strict, sentences)
  for _, sentence in ipairs(sentences) do
    local allowed, message, code = notes.fallback(list, strict, sentence)
    if not allowed then
      return nil, message, code
    end
  end
  return true
end

--- The lines that printing appends; empty when there are no notes.
---@param list string[]?
---@return string
function notes.render(list)
  return list and #list > 0 and text.lines("\nnote: " .. table.concat(list, "\nnote: ")) or ""
end

--- A report without the lines of those notes that `print_once` has written.
---@param report string
---@return string
function notes.without_printed(report)
  return (report:gsub("\nnote: ([^\n]*)", function(sentence) return printed[sentence] and "" end))
end

return notes
