-- The open handles that can lose something while the script looks elsewhere. A review has each of
-- them leave its notes.
local reviews = {}

---@alias perfbpf.Review fun(subject: any, has_run_ended: boolean?)

---@type table<table, { order: integer, review: perfbpf.Review }>
local enrolled = setmetatable({}, { __mode = "k" })
local enrolments = 0

--- The subject is reviewed until it is `closed` or collected.
---@param subject table
---@param review perfbpf.Review
function reviews.enrol(subject, review)
  enrolments = enrolments + 1
  enrolled[subject] = { order = enrolments, review = review }
end

--- Reviews every subject, the oldest first.
---@param has_run_ended? boolean what has not happened by now is worth a note too
function reviews.run(has_run_ended)
  local subjects = {} -- a copy, as pb.on_note may open and close handles
  for subject in pairs(enrolled) do
    subjects[#subjects + 1] = not subject.closed and subject or nil
  end
  table.sort(subjects, function(a, b) return enrolled[a].order < enrolled[b].order end)
  for _, subject in ipairs(subjects) do
    if not subject.closed then
      enrolled[subject].review(subject, has_run_ended)
    end
  end
end

return reviews
