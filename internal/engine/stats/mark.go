package stats

// A Mark is what [errors.Is] finds in an error that has been marked, to say how it counts.
type Mark string

func (m Mark) Error() string { return string(m) }

// MarkBenign is the mark of an error that counts as a success.
const MarkBenign Mark = "benign"
