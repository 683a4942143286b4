package explain

import "github.com/fusebox/fusebox"

func (s *sentences) waitingRoom(w fusebox.WaitingRoom, hasBulkhead bool) {
	if hasBulkhead {
		s.addf("While requests are shed, here or further down, new visitors wait and are admitted in order of arrival.")
	} else {
		s.addf("While a bulkhead further down sheds requests, new visitors wait and are admitted in order of arrival.")
		s.addf("If there is none, nobody ever waits: add bulkhead: {max: auto}.")
	}
	s.addf("A visitor stays admitted until idle for %s, and critical requests never wait.", formatDuration(w.Idle))
	if w.Page != "" {
		s.addf("A waiting browser is shown %s.", w.Page)
	}
	if w.SecretEnv != "" {
		s.addf("The visitors' cookies are signed with the key in the variable %s.", w.SecretEnv)
	} else {
		s.addf("The visitors' cookies are signed with a key from the store. Instances that share none need secret_env.")
	}
}
