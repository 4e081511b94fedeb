//! What a query's filters say of a column's values. The answer may be too wide, and never too narrow.

use std::ops::RangeInclusive;

use datafusion::{
    arrow::datatypes::{DataType, TimeUnit},
    logical_expr::{Expr, Operator},
    scalar::ScalarValue,
};

/// More runs are joined into one.
const MAX_RUNS: usize = 256;
const ALL: RangeInclusive<i128> = i128::MIN..=i128::MAX;

/// Times are in nanoseconds.
pub struct Values(Vec<RangeInclusive<i128>>);

impl Values {
    pub fn of(column: &str, filters: &[Expr]) -> Self {
        filters
            .iter()
            .fold(Self(vec![ALL]), |all, it| all.and(Self::under(column, it)))
    }

    pub fn contains(&self, value: i128) -> bool {
        self.0.iter().any(|it| it.contains(&value))
    }

    /// Empty if no time is left.
    pub fn milliseconds(&self) -> RangeInclusive<u64> {
        let ms = |nanos: i128| (nanos / 1_000_000).clamp(0, u64::MAX.into()) as u64;
        let hull = self.hull();
        hull.map_or(RangeInclusive::new(1, 0), |it| {
            ms(*it.start())..=ms(*it.end())
        })
    }

    fn hull(&self) -> Option<RangeInclusive<i128>> {
        Some(self.0.iter().map(|it| *it.start()).min()?..=self.0.iter().map(|it| *it.end()).max()?)
    }

    fn bounded(mut self) -> Self {
        self.0.retain(|it| !it.is_empty());
        match self.0.len() > MAX_RUNS {
            true => Self(Vec::from_iter(self.hull())),
            false => self,
        }
    }

    fn and(self, other: Self) -> Self {
        let pairs = self
            .0
            .iter()
            .flat_map(|one| other.0.iter().map(move |other| (one, other)));
        Self(
            pairs
                .map(|(a, b)| *a.start().max(b.start())..=*a.end().min(b.end()))
                .collect(),
        )
        .bounded()
    }

    fn under(column: &str, filter: &Expr) -> Self {
        let compared = |left: &Expr, op, right: &Expr| {
            let value = number(right).filter(|_| is_column(left, column))?;
            Some(match op {
                Operator::Eq => value..=value,
                Operator::Gt => value + 1..=i128::MAX,
                Operator::GtEq => value..=i128::MAX,
                Operator::Lt => i128::MIN..=value - 1,
                Operator::LtEq => i128::MIN..=value,
                _ => ALL,
            })
        };
        let runs = match filter {
            Expr::BinaryExpr(both) => match both.op {
                Operator::And => {
                    return Self::under(column, &both.left).and(Self::under(column, &both.right));
                }
                Operator::Or => [
                    Self::under(column, &both.left).0,
                    Self::under(column, &both.right).0,
                ]
                .concat(),
                op => {
                    let swapped = || compared(&both.right, op.swap()?, &both.left);
                    vec![
                        compared(&both.left, op, &both.right)
                            .or_else(swapped)
                            .unwrap_or(ALL),
                    ]
                }
            },
            Expr::InList(list) if !list.negated => {
                let each = list
                    .list
                    .iter()
                    .map(|it| compared(&list.expr, Operator::Eq, it));
                each.map(|it| it.unwrap_or(ALL)).collect()
            }
            _ => vec![ALL],
        };
        Self(runs).bounded()
    }
}

/// Through casts that change no value.
fn is_column(expression: &Expr, name: &str) -> bool {
    match expression {
        Expr::Column(column) => column.name == name,
        Expr::Cast(cast) => {
            let keeps = match cast.field.data_type() {
                DataType::Timestamp(unit, _) => {
                    name == super::columns::PUBLISH_TIME && *unit != TimeUnit::Second
                }
                kind => name == super::columns::PARTITION && *kind == DataType::Int64,
            };
            keeps && matches!(&*cast.expr, Expr::Column(column) if column.name == name)
        }
        _ => false,
    }
}

fn number(expression: &Expr) -> Option<i128> {
    let (value, unit) = match expression.as_literal()? {
        ScalarValue::Int32(value) => (value.map(i64::from), 1),
        ScalarValue::Int64(value) | ScalarValue::TimestampNanosecond(value, _) => (*value, 1),
        ScalarValue::TimestampMicrosecond(value, _) => (*value, 1000),
        ScalarValue::TimestampMillisecond(value, _) => (*value, 1_000_000),
        ScalarValue::TimestampSecond(value, _) => (*value, 1_000_000_000),
        _ => return None,
    };
    Some(i128::from(value?) * unit)
}
