package gunzip

import "math/bits"

// entry says what the next bits of input mean:
//
//	bits 0 to 5    how many bits to consume: the code, and its extra bits
//	bits 8 to 11   the length of the code alone
//	bits 12 to 15  flags; with none, it is a length or a distance
//	bits 16 to 31  a literal, the least length or distance, or where a subtable begins
type entry uint32

const (
	isLiteral entry = 1 << (12 + iota)
	isSubtable
	isEnd
	isInvalid
)

func (e entry) consumed() uint { return uint(e) & 63 }
func (e entry) value() uint    { return uint(e >> 16) }

// withExtra adds to the value the extra bits that follow the code in input.
func (e entry) withExtra(input uint64) uint {
	return e.value() + uint(input&(1<<e.consumed()-1)>>(e>>8&15))
}

const (
	maxCodeLength = 15
	// A table is indexed by this many bits. Longer codes go on in a subtable.
	literalBits  = 11
	distanceBits = 8
	lengthBits   = 7
	// A subtable serves two symbols at least, so these sizes hold any code.
	literalTableSize  = 8192
	distanceTableSize = 4096
)

// The meanings of the symbols of each alphabet, without their codes.
var literalSymbols, distanceSymbols, lengthSymbols = func() (literals [288]entry, distances [32]entry, lengths [19]entry) {
	for symbol := range 256 {
		literals[symbol] = isLiteral | entry(symbol)<<16
	}
	literals[256] = isEnd
	ranges := func(symbols []entry, least, perWidth int) {
		for i := range symbols {
			extra := max(i/perWidth-1, 0)
			symbols[i] = entry(least<<16 | extra)
			least += 1 << extra
		}
	}
	ranges(literals[257:285], 3, 4)
	literals[285], literals[286], literals[287] = maxMatch<<16, isInvalid, isInvalid
	ranges(distances[:30], 1, 2)
	distances[30], distances[31] = isInvalid, isInvalid
	copy(lengths[:], literals[:])
	return
}()

// build fills a table for the canonical Huffman code with these lengths, and
// reports whether there is such a code.
func build(table []entry, tableBits int, lengths []uint8, symbols []entry) bool {
	var counts, nextCode [maxCodeLength + 1]int
	for _, length := range lengths {
		counts[length]++
	}
	code := 0
	for length := 1; length <= maxCodeLength; length++ {
		nextCode[length] = code << 1
		code = nextCode[length] + counts[length]
	}
	// Only a code of no symbol, or of one in one bit, may leave patterns unused.
	if used := len(lengths) - counts[0]; code != 1<<maxCodeLength && (used > 1 || used != counts[1]) {
		return false
	}

	primary, free, subtableSize := table[:1<<tableBits], 1<<tableBits, 1<<(maxCodeLength-tableBits)
	for i := range primary {
		primary[i] = isInvalid
	}
	for symbol, length := range lengths {
		if length == 0 {
			continue
		}
		// Codes are packed with their first bit lowest.
		index := int(bits.Reverse16(uint16(nextCode[length])) >> (16 - length))
		nextCode[length]++
		into, stride := primary, 1<<length
		if int(length) > tableBits {
			head := &primary[index%len(primary)]
			if *head == isInvalid {
				*head, free = isSubtable|entry(free)<<16, free+subtableSize
			}
			into, index, stride = table[head.value():][:subtableSize], index>>tableBits, stride>>tableBits
		}
		meaning := symbols[symbol] + entry(length) + entry(length)<<8
		for ; index < len(into); index += stride {
			into[index] = meaning
		}
	}
	return true
}
