package kubelet

import (
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

func processOf(s systemd.Status) (process service.Process, found bool) {
	for _, process := range service.Processes(s) {
		if Command(process.CommandLine).IsKubelet() {
			return process, true
		}
	}
	return process, false
}

// CommandOf prefers the running kubelet's command line, in which systemd has
// expanded the variables, to the unit's.
func CommandOf(s systemd.Status) Command {
	if process, found := processOf(s); found {
		return process.CommandLine
	}
	if processes := service.Processes(s); len(processes) > 0 {
		return processes[0].CommandLine
	}
	return s.Arguments
}

// Inspect adds a kubelet's own reasons for a restart: its credentials, and its
// binary behind a wrapper that stays the main process.
func Inspect(s systemd.Status, in *service.Inspection) error {
	if process, found := processOf(s); found && process.PID != s.MainPID && in.Binary == "" {
		in.Binary = service.ReplacedBinary(process.PID)
	}
	return in.AddOptional(CommandOf(s).Credentials())
}

// AdoptCredentials notes those of a kubelet that is ready. Only a running one
// has its variables expanded, and one that was launched may have written its own.
func AdoptCredentials(s systemd.Status, in *service.Inspection, launched bool) error {
	command := CommandOf(s)
	return in.Adopt(command.Credentials(), launched && command.MayBootstrap())
}
