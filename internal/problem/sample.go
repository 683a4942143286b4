package problem

import "fmt"

// Sample returns the text of an error, fit for a status or an event: short, and without a URL's secrets.
func Sample(err error) string {
	const longest = 500
	if err == nil {
		return ""
	}
	// Sprint, unlike Error, survives an error that is a nil pointer.
	return Clip(HideURLSecrets(fmt.Sprint(err)), longest)
}
