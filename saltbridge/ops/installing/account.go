package installing

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/user"
	"strconv"
	"strings"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/program"
	"saltbridge/saltbridge/scalar"
)

// maxAccountEntry has room for a group with very many members.
const maxAccountEntry = 16 << 20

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

// ID returns -1 when no account is named. A static binary reads only the files
// in /etc, so getent is asked about accounts from a directory service.
func (a Account) ID(ctx context.Context, database AccountDatabase) (int, error) {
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
	getent := program.Command{Path: "getent", Args: []string{database.name, "--", string(a)}, MaxOutput: maxAccountEntry}
	line, _, err := getent.Output(ctx)
	if ctx.Err() != nil {
		return 0, fmt.Errorf("getent gave no answer about the %s %q: %w", database.noun, string(a), ctx.Err())
	}
	if fields := strings.Split(string(line), ":"); err == nil && len(fields) > 2 {
		return strconv.Atoi(fields[2])
	}
	return 0, op.Errorf(op.NotFound, "there is no %s %q on this host; create it first, or give its number", database.noun, string(a))
}

// AccountDatabase is the host's users, or its groups.
type AccountDatabase struct {
	// name is getent's word for it.
	name, noun string
}

// The two databases.
var (
	UserDatabase  = AccountDatabase{name: "passwd", noun: "user"}
	GroupDatabase = AccountDatabase{name: "group", noun: "group"}
)

func (d AccountDatabase) id(name string) (string, error) {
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
func (d AccountDatabase) nameOf(id string) string {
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

func (n AccountNames) set(database AccountDatabase, id int, name string) {
	n[[2]string{database.name, strconv.Itoa(id)}] = name
}

func (n AccountNames) of(database AccountDatabase, id int) string {
	key := [2]string{database.name, strconv.Itoa(id)}
	if n[key] == "" {
		n[key] = database.nameOf(key[1])
	}
	return n[key]
}
