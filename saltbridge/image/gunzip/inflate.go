package gunzip

import "encoding/binary"

// inflate decodes a block's symbols until it ends, or either buffer does.
//
// The loop calls nothing and has few variables, so that they stay in
// registers. The low count bits of input are the next in the stream.
func (r *Reader) inflate() error {
	const (
		literalMask  = 1<<literalBits - 1
		distanceMask = 1<<distanceBits - 1
		// One turn loads words of input that end less than this far on.
		reach = 24
	)
	inLimit := uint(r.inEnd - reach)
	if r.sourceErr != nil {
		inLimit = uint(r.inEnd + 8)
	}
	input, count, in := r.peek()&(1<<(56-r.bit%8)-1), uint(56-r.bit%8), uint(r.bit/8+7)
	out := uint(r.outEnd)
	e := r.literals[input&literalMask]
	for in <= inLimit && out < outSize-2*maxMatch {
		// Here e is looked up already, which hides the wait for it behind a copy.
		input, count, in = r.refill(input, count, in)
		if e&isLiteral != 0 {
			input, count = input>>e.consumed(), count-e.consumed()
			r.out[out%outSize] = byte(e.value())
			out++
			if e = r.literals[input&literalMask]; e&isLiteral != 0 {
				input, count = input>>e.consumed(), count-e.consumed()
				r.out[out%outSize] = byte(e.value())
				out++
				if e = r.literals[input&literalMask]; e&isLiteral != 0 {
					input, count = input>>e.consumed(), count-e.consumed()
					r.out[out%outSize] = byte(e.value())
					out++
					e = r.literals[input&literalMask]
					continue
				}
			}
			input, count, in = r.refill(input, count, in)
		}
		if e&(isSubtable|isEnd|isInvalid) != 0 {
			if e&isSubtable != 0 {
				e = r.literals[(e.value()+uint(input%(1<<maxCodeLength))>>literalBits)%literalTableSize]
			}
			if e&(isLiteral|isEnd|isInvalid) != 0 {
				input, count = input>>e.consumed(), count-e.consumed()
				if e&isLiteral == 0 {
					r.bit, r.outEnd = int(8*in-count), int(out)
					if e&isInvalid != 0 {
						return errData
					}
					r.endBlock()
					return nil
				}
				r.out[out%outSize] = byte(e.value())
				out++
				e = r.literals[input&literalMask]
				continue
			}
		}

		length := e.withExtra(input)
		input, count = input>>e.consumed(), count-e.consumed()
		if e = r.distances[input&distanceMask]; e&(isSubtable|isInvalid) != 0 {
			if e&isSubtable != 0 {
				e = r.distances[(e.value()+uint(input%(1<<maxCodeLength))>>distanceBits)%distanceTableSize]
			}
			if e&isInvalid != 0 {
				r.bit = int(8*in - count)
				return errData
			}
		}
		distance := e.withExtra(input)
		input, count = input>>e.consumed(), count-e.consumed()
		if distance > out-uint(r.memberStart) {
			r.bit = int(8*in - count)
			return errData
		}
		// A refill leaves 64 good bits, whatever count says, and a match takes 48 at most.
		e = r.literals[input&literalMask]

		// Copies run past the match, into what is written next.
		to := out
		out += length
		switch {
		case distance >= 16:
			*r.chunk(to) = *r.chunk(to - distance)
			for to += 16; to < out; to += 16 {
				*r.chunk(to) = *r.chunk(to - distance)
			}
		case distance == 1:
			for word := uint64(r.out[(to-1)%outSize]) * 0x0101010101010101; to < out; to += 16 {
				binary.LittleEndian.PutUint64(r.chunk(to)[:8], word)
				binary.LittleEndian.PutUint64(r.chunk(to)[8:], word)
			}
		default:
			for pattern := *r.chunk(to - distance); to < out; to += distance {
				*r.chunk(to) = pattern
			}
		}
	}
	r.bit, r.outEnd = int(8*in-count), int(out)
	return nil
}

// refill brings count to 56 at least. The bits above it are right too, so
// loading them again changes nothing.
func (r *Reader) refill(input uint64, count, in uint) (uint64, uint, uint) {
	at := in % inSize
	word := binary.LittleEndian.Uint64(r.in[at : at+8])
	return input | word<<(count&63), count | 56, in + (63-count)/8
}

func (r *Reader) chunk(at uint) *[16]byte {
	at %= outSize
	return (*[16]byte)(r.out[at : at+16])
}
