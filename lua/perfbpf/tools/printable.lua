-- pb.printable, for the lines that a script makes by itself.
local check = require "perfbpf.util.check"
local texts = require "perfbpf.util.text"

local printable = {}

--- Makes traced text safe to print on a terminal, as one line. Control characters and invalid UTF-8 become
--- escapes such as `\x1b`. Reports, and `print` in a kernel-side function, already do this.
---@param text string
---@return string
function printable.printable(text)
  return texts.printable(check.type(text, "printable: the text", "string"))
end

return printable
