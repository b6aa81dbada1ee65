package plan

import (
	"slices"
	"strconv"
	"strings"
)

// The file types in a six-digit mode.
const (
	typeBits    = 0o170000
	regularType = 0o100000
	linkType    = 0o120000
)

// readMode reads octal digits. It also recognises the decimal number that CloudFormation delivers for an
// unquoted mode: 256 for 0400.
func readMode(i item) (mode uint32, ok bool) {
	if !i.present() || i.unresolved() {
		return 0, false
	}
	text, _ := i.value.Scalar()
	text = strings.TrimSpace(text)
	digits := strings.ReplaceAll(strings.TrimPrefix(strings.ToLower(strings.TrimPrefix(text, "+")), "0o"), "_", "")
	parsed, err := strconv.ParseUint(digits, 8, 32)
	octal := uint32(parsed)
	decimal, maybeDecimal := decimalMode(text)
	switch {
	case maybeDecimal && (err != nil || !isPlausible(octal)):
		i.warnf(`%q is what YAML makes of an unquoted 0%o, and is read as that; quote the value, as in "%06o"`, text, decimal, decimal)
		return decimal, true
	case maybeDecimal && isUsual(decimal):
		i.warnf(`%q could be 0%o, or what YAML makes of an unquoted 0%o; the file gets 0%o, which both allow; write "%06o" or "%06o"`,
			text, octal, decimal, octal&decimal, octal, decimal)
		return octal & decimal, true
	case err != nil:
		i.errorf(`%s is not an octal mode; write one such as "000644", and quote it`, i.value.OneLine())
	case strings.HasPrefix(i.value.Bare, "0") && octal > 7:
		i.warnf(`read as typed here, but CloudFormation would deliver the unquoted %s as decimal "%d"; quote it`, text, octal)
	}
	return octal, err == nil
}

// decimalMode reads text as a decimal number, if that gives a plausible mode for a file or a link.
func decimalMode(text string) (mode uint32, ok bool) {
	const sticky = 0o1000
	parsed, err := strconv.ParseUint(text, 10, 16)
	if err != nil || text[0] == '0' {
		return 0, false
	}
	mode = uint32(parsed)
	knownType := slices.Contains([]uint32{0, regularType, linkType}, mode&typeBits)
	return mode, knownType && mode&sticky == 0 && isPlausible(mode)
}

// isPlausible reports whether the owner may read, nobody may write without reading, and the group and others
// each get no more than the class before them.
func isPlausible(mode uint32) bool {
	const read, write = 4, 2
	owner, group, others := mode>>6&7, mode>>3&7, mode&7
	writesBlind := func(class uint32) bool { return class&(read|write) == write }
	return owner&read != 0 && group&^owner == 0 && others&^group == 0 && !writesBlind(group) && !writesBlind(others)
}

// isUsual keeps a rare reading from casting doubt on a common one: "500" is not taken for 0764.
func isUsual(mode uint32) bool {
	return slices.Contains([]uint32{
		0o400, 0o440, 0o444, 0o500, 0o540, 0o544, 0o550, 0o554, 0o555, 0o600, 0o640, 0o644, 0o660, 0o664, 0o666,
		0o700, 0o711, 0o740, 0o744, 0o750, 0o754, 0o755, 0o770, 0o774, 0o775, 0o777,
	}, mode&0o777)
}
