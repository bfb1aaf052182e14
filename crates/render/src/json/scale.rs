//! `scale=`: a product of two decimal numbers, without the rounding of floating point.

use std::io::Write;

use super::number::skip_unsigned;
use crate::output::Output;

/// A product's power of ten stays within this, so that its text is short.
const MAX_EXPONENT: u32 = 100;
/// A factor is from 1e-18 to 1e18.
const MAX_FACTOR_EXPONENT: i32 = 18;

/// The factor `digits` times ten to the `exponent`, where `digits` does not end in zero.
#[derive(Clone, Copy)]
pub struct Scale {
    digits: u64,
    exponent: i32,
}

impl Scale {
    pub const fn power_of_ten(exponent: i32) -> Self {
        Self { digits: 1, exponent }
    }

    /// Reads a number from 1e-18 to 1e18 that has at most 19 significant digits.
    pub fn parse(text: &[u8]) -> Option<Self> {
        skip_unsigned(text).filter(|rest| rest.is_empty())?;
        let (mut digits, mut exponent) = split(text).filter(|&(digits, _)| digits > 0)?;
        while digits.is_multiple_of(10) {
            digits /= 10;
            exponent = exponent.checked_add(1)?;
        }
        let magnitude = exponent.checked_add(digits.ilog10() as i32)?;
        let highest = if digits == 1 { MAX_FACTOR_EXPONENT } else { MAX_FACTOR_EXPONENT - 1 };
        let is_in_range = (-MAX_FACTOR_EXPONENT..=highest).contains(&magnitude);
        is_in_range.then_some(Self { digits: digits.try_into().ok()?, exponent })
    }

    /// Returns `None` unless the factor makes any thousandths whole, and the product fits.
    pub(super) fn whole_product_of_thousandths(self, thousandths: u64) -> Option<u64> {
        let power = 10_u64.checked_pow((self.exponent - 3).try_into().ok()?)?;
        thousandths.checked_mul(self.digits)?.checked_mul(power)
    }

    /// `unsigned` is a JSON number. The product's decimals depend only on how many that has, so a
    /// field does not change between an integer and a fraction. One that is too long is `null`.
    pub(super) fn put_product(
        &self,
        is_negative: bool,
        unsigned: &[u8],
        out: &mut Output,
    ) -> Option<()> {
        let product = split(unsigned).and_then(|(digits, exponent)| {
            Some((digits.checked_mul(self.digits.into())?, exponent.checked_add(self.exponent)?))
        });
        let Some((digits, exponent)) = product.filter(|it| it.1.unsigned_abs() <= MAX_EXPONENT)
        else {
            return out.put(b"null");
        };
        let decimals = exponent.min(0).unsigned_abs() as usize;
        let zeros = if digits == 0 { 0 } else { exponent.max(0) as usize };

        let mut buffer = [0; MAX_EXPONENT as usize + 40];
        let mut rest = &mut buffer[..];
        write!(rest, "{digits:0width$}{:0<zeros$}", "", width = decimals + 1).ok()?;
        let unused = rest.len();
        let text = &buffer[..buffer.len() - unused];
        let (whole, fraction) = text.split_at(text.len() - decimals);
        if is_negative {
            out.put(b"-")?;
        }
        out.put(whole)?;
        if !fraction.is_empty() {
            out.put(b".")?;
        }
        out.put(fraction)
    }
}

/// Returns the digits and the power of ten of a JSON number without a sign.
fn split(number: &[u8]) -> Option<(u128, i32)> {
    let number = str::from_utf8(number).ok()?;
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let append = |sum: u128, digit: u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
    let digits = whole.bytes().chain(fraction.bytes()).try_fold(0, append)?;
    Some((digits, exponent.parse::<i32>().ok()?.checked_sub(fraction.len().try_into().ok()?)?))
}
