package installing

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"os/user"
	"strconv"
	"strings"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/scalar"
)

// Account is a user or a group, by name or by number.
type Account string

func (*Account) ArgType() string { return "name or number" }

func (a *Account) DecodeArg(value any) error {
	switch value.(type) {
	case string, int64:
		*a = Account(scalar.Trim(fmt.Sprint(value)))
		return nil
	}
	return errors.New("want a name or a number")
}

// Id returns -1 when no account is named. A static binary reads only the files
// in /etc, so getent is asked about accounts from a directory service.
func (a Account) Id(ctx context.Context, database accountDatabase) (int, error) {
	if a == "" {
		return -1, nil
	}
	if id, err := strconv.ParseInt(string(a), 10, 64); err == nil {
		if id < 0 || id >= math.MaxUint32 {
			return 0, op.Errorf(op.BadArgument, "%d cannot be the number of a %s", id, database.noun)
		}
		return int(id), nil
	}
	if id, err := database.id(string(a)); err == nil {
		return strconv.Atoi(id)
	}
	line, err := exec.CommandContext(ctx, "getent", database.name, "--", string(a)).Output()
	if fields := strings.Split(string(line), ":"); err == nil && len(fields) > 2 {
		return strconv.Atoi(fields[2])
	}
	return 0, op.Errorf(op.NotFound, "there is no %s %q on this host", database.noun, string(a))
}

// accountDatabase is the host's users, or its groups.
type accountDatabase struct {
	// name is getent's word for it.
	name, noun string
}

var (
	UserDatabase  = accountDatabase{name: "passwd", noun: "user"}
	GroupDatabase = accountDatabase{name: "group", noun: "group"}
)

func (d accountDatabase) id(name string) (string, error) {
	if d == UserDatabase {
		found, err := user.Lookup(name)
		if err != nil {
			return "", err
		}
		return found.Uid, nil
	}
	found, err := user.LookupGroup(name)
	if err != nil {
		return "", err
	}
	return found.Gid, nil
}

// nameOf falls back on the number.
func (d accountDatabase) nameOf(id string) string {
	if d == UserDatabase {
		if found, err := user.LookupId(id); err == nil {
			return found.Username
		}
	} else if found, err := user.LookupGroupId(id); err == nil {
		return found.Name
	}
	return id
}

// AccountNames remembers names for the length of one report.
type AccountNames map[[2]string]string

func (n AccountNames) set(database accountDatabase, id int, name string) {
	n[[2]string{database.name, strconv.Itoa(id)}] = name
}

func (n AccountNames) of(database accountDatabase, id int) string {
	key := [2]string{database.name, strconv.Itoa(id)}
	if n[key] == "" {
		n[key] = database.nameOf(key[1])
	}
	return n[key]
}
